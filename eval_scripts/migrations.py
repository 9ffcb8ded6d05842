"""Takes over results whose fingerprints say nothing of the pool's defaults."""

from collections.abc import Iterable
from typing import Any

from eval_scripts.jobs import BatchPlan, Job, digest
from eval_scripts.out_folder import OutFolder
from pool_protocol.wire import Verdict


def carry_over(
    plan: BatchPlan, jobs: Iterable[Job], out: OutFolder, settings: list[dict[str, Any]]
) -> None:
    """Store each such verdict again under today's fingerprint, if today's guards would give it."""
    bare = {key[:2] for key in out.stored() if "-" not in key[2]}
    for job in jobs:
        if (job.instance_id, job.trial) in bare and not out.has_verdict(job):
            for protect_tests in (None, True, False):
                fingerprint = _bare_fingerprint(plan, job, protect_tests)
                old = out.read((job.instance_id, job.trial, fingerprint))
                if old is None or old.verdict is None:
                    continue
                if all(_stands(old.verdict, each) for each in settings):
                    out.record(old.model_copy(update={"fingerprint": job.fingerprint}), None)
                    break


def _bare_fingerprint(plan: BatchPlan, job: Job, protect_tests: bool | None) -> str:
    task, patch = plan.tasks[job.instance_id], plan.patch(job.instance_id, job.trial)
    names = ["image", "eval_script"]
    if task.lists_tests:
        names += ["FAIL_TO_PASS", "PASS_TO_PASS", "log_parser", "eval_type"]
    fields = (
        {name: getattr(task, name) for name in names} | {"timeout": 1800.0} | plan.options.given
    )
    fields |= {
        "protect_tests": protect_tests,
        "confirm": None,
        "official": None,
        "patch": patch,
        "allow_empty_patch": not patch,
        "repo": (task.lists_tests and task.repo) or None,
    }
    if task.log_parser == "parse_log_next":  # It was graded without the version that it needs.
        return ""
    return digest({name: value for name, value in fields.items() if value is not None})


def _stands(verdict: Verdict, settings: dict[str, Any]) -> bool:
    """A pass was never confirmed. Warnings tell whether protect_tests makes a difference."""
    if verdict.resolved and settings["confirm"]:
        return False
    signs = ("the patch changes tests", "the patch holds the markers")
    sign = signs if settings["protect_tests"] else "protect_tests left out"
    return not any(warning.startswith(sign) for warning in verdict.warnings)
