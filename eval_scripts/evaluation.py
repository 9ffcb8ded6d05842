"""`swe-pool eval`: the jobs for a file of patches, and its report."""

import json
from collections.abc import Sequence
from typing import Any

from eval_scripts.jobs import GradingOptions, Job, Plan, Result
from eval_scripts.out_folder import OutFolder
from eval_scripts.page import Entry, Tone, write_page
from eval_scripts.predictions import Patches
from eval_scripts.selection import require_gradable
from pool_protocol.verifiers import Outcome
from pool_tasks import TaskSet

OFFICIAL_SCHEMA = 2
"""The `schema_version` of swebench 5.0.2's report."""
_AMBIGUOUS = {Outcome.NO_RESULTS, Outcome.TIMEOUT, Outcome.CRASHED}
"""Verdicts that a broken task gives as readily as a bad patch does."""
_NOT_COMPLETED = (Outcome.PATCH_REJECTED, Outcome.TIMEOUT)
"""The harness writes no report for these, and so counts them as errors."""


class Evaluation:
    command = "eval"
    success = "resolved"
    reports = ("report.json", "report.html")

    def __init__(
        self, tasks: TaskSet, ids: Sequence[str], patches: Patches, options: GradingOptions
    ) -> None:
        self.plan = Plan(tasks, options, lambda instance_id, _: patches.patch(instance_id))
        self.inputs = (*tasks.sources, patches.source)
        self._ids, self._patches = ids, patches
        # The harness tries to apply a patch that is only white space.
        blank = "" if options.official else None
        patched = [name for name in ids if name in patches and patches.patch(name).strip(blank)]
        require_gradable(tasks, patched)
        self._jobs = {name: self.plan.job(name, "eval") for name in patched}
        self.jobs: list[Job] = list(self._jobs.values())

    def settles(self, result: Result) -> bool:
        return result.verdict is not None

    def report(self, out: OutFolder) -> list[Entry]:
        entries = [self._entry(name, out) for name in self._ids]
        with out.replacing("report.json") as path:
            path.write_text(json.dumps(self._official_report(entries, out), indent=2) + "\n")
        with out.replacing("report.html") as path:
            write_page(
                path,
                " on ".join(filter(None, [self._patches.model, self.plan.tasks.name])),
                self.success,
                entries,
                lambda name: self._results(name, out),
            )
        return entries

    def _results(self, instance_id: str, out: OutFolder) -> list[Result]:
        result = out.result(self._jobs[instance_id]) if instance_id in self._jobs else None
        return [result] if result else []

    def _entry(self, instance_id: str, out: OutFolder) -> Entry:
        return Entry(
            instance_id, self.plan.tasks[instance_id].repo, *self._status(instance_id, out)
        )

    def _status(self, instance_id: str, out: OutFolder) -> tuple[str, Tone]:
        if instance_id not in self._patches:
            return "no_prediction", "idle"
        if instance_id not in self._jobs:
            return "empty_patch", "bad"
        if (result := out.result(self._jobs[instance_id])) is None:
            return "not_run", "idle"
        if result.verdict is None:
            return "error", "unknown"
        return result.verdict.outcome.value, "good" if result.verdict.resolved else "bad"

    def _official_report(self, entries: list[Entry], out: OutFolder) -> dict[str, Any]:
        def having(*statuses: str) -> list[str]:
            return sorted(entry.instance_id for entry in entries if entry.status in statuses)

        ids = {
            "submitted": sorted(name for name in self._ids if name in self._patches),
            "completed": having(*Outcome),
            "resolved": having(Outcome.RESOLVED),
            "unresolved": having(*set(Outcome) - {Outcome.RESOLVED}),
            "infra_failure": having("error"),
            "ambiguous_failure": having(*_AMBIGUOUS),
            "empty_patch": having("empty_patch"),
            "error": having("error"),
        }
        reasons = {e.instance_id: e.status for e in entries if e.status in _AMBIGUOUS}
        for name in ids["error"]:
            if (result := out.result(self._jobs[name])) and result.failure:
                reasons[name] = result.failure.code
        if self.plan.options.official:
            reasons = self._as_the_harness_counts(ids, having(*_NOT_COMPLETED), out)
        results = (result for name in self._ids for result in self._results(name, out))
        changed = {
            result.instance_id: {"outcome": result.verdict.outcome, "official": result.unguarded}
            for result in results
            if result.verdict and result.changed_by_guards
        }
        return {
            "total_instances": len(entries),
            **{f"{kind}_instances": len(names) for kind, names in ids.items()},
            **{f"{kind}_ids": names for kind, names in ids.items()},
            "incomplete_ids": having("no_prediction", "not_run"),
            "failure_reasons": dict(sorted(reasons.items())),
            # A run takes no lease and removes no image: containers are the pool's to remove.
            "unstopped_instances": 0,
            "unstopped_containers": [],
            "unremoved_images": sorted({self._jobs[name].image for name in ids["completed"]}),
            "schema_version": OFFICIAL_SCHEMA,
            **({"changed_by_guards": changed} if changed else {}),
        }

    def _as_the_harness_counts(
        self, ids: dict[str, list[str]], unfinished: list[str], out: OutFolder
    ) -> dict[str, str]:
        """Regroups `ids`, and gives the reasons that the harness reads from the logs."""
        from swebench.harness.infra_failure import TIER_ENVIRONMENT, classify_text

        for kind in ("completed", "unresolved"):
            ids[kind] = sorted(set(ids[kind]).difference(unfinished))
        ids["error"] = sorted([*ids["error"], *unfinished])
        reasons, ids["infra_failure"], ids["ambiguous_failure"] = {}, [], []
        for name in sorted([*ids["unresolved"], *ids["error"]]):
            if found := classify_text(_harness_log(self._results(name, out)[0], out)):
                reasons[name], tier = found
                kind = "infra_failure" if tier == TIER_ENVIRONMENT else "ambiguous_failure"
                ids[kind].append(name)
        return reasons


def _harness_log(result: Result, out: OutFolder) -> str:
    if result.failure:
        return result.failure.message
    path = out.path / (result.log or "")
    text = path.read_text(errors="replace") if path.is_file() else ""
    timed_out = result.verdict and result.verdict.outcome is Outcome.TIMEOUT
    return text + "\nTimeout error: 0 seconds exceeded." * bool(timed_out)
