"""`swe-pool eval`: the jobs for a file of patches, and its report."""

import json
from collections.abc import Sequence
from typing import Any

from eval_scripts.jobs import BatchPlan, GradingOptions, Job, Result, verdicts
from eval_scripts.out_folder import OutFolder
from eval_scripts.page import Entry, Tone, write_page
from eval_scripts.pass_rates import Band, Rate, describe, pass_at_k
from eval_scripts.predictions import Patches
from eval_scripts.selection import require_gradable
from pool_protocol.verifiers import Outcome
from pool_tasks import TaskSet

OFFICIAL_SCHEMA = 2
"""The `schema_version` of swebench 5.0.2's report."""
_MODEL = "model_name_or_path"
_AMBIGUOUS = {Outcome.NO_RESULTS, Outcome.TIMEOUT, Outcome.CRASHED}
"""Verdicts that a broken task gives as readily as a bad patch does."""
_NOT_COMPLETED = (Outcome.PATCH_REJECTED, Outcome.TIMEOUT)
"""The harness writes no report for these, and so counts them as errors."""


class Evaluation:
    command = "eval"
    success = "resolved"
    json_report = "report.json"

    def __init__(
        self,
        tasks: TaskSet,
        ids: Sequence[str],
        patches: Patches,
        options: GradingOptions,
        band: Band | None = None,
    ) -> None:
        self.plan = BatchPlan(
            tasks, options, lambda name, trial: patches.patch(name, int(trial[5:] or 1) - 1)
        )
        self.inputs = (*tasks.sources, *patches.sources)
        self.reports = ("report.json", "report.html", *[f"chosen{tasks.suffix}"] * bool(band))
        self.notes: list[str] = []
        self._ids, self._patches, self._band = ids, patches, band
        self._samples = {name: self._jobs_for(name) for name in ids if patches.count(name)}
        require_gradable(tasks, (name for name, jobs in self._samples.items() if any(jobs)))
        self._jobs = {name: jobs[0] for name, jobs in self._samples.items() if jobs[0]}
        """The first sample of each task, which the official report is about."""
        self.jobs = [job for jobs in self._samples.values() for job in dict.fromkeys(jobs) if job]

    def _jobs_for(self, name: str) -> list[Job | None]:
        """One for each sample, or None for an empty patch. Equal patches share a job."""
        # The harness tries to apply a patch that is only white space.
        blank = "" if self.plan.options.official else None
        jobs: dict[str, Job | None] = {}
        patches = [self._patches.patch(name, n) for n in range(self._patches.count(name))]
        for number, patch in enumerate(patches, 1):
            if patch.strip(blank) and patch not in jobs:
                jobs[patch] = self.plan.job(name, "eval" if number == 1 else f"eval-{number}")
        return list(map(jobs.get, patches))

    def settles(self, result: Result) -> bool:
        return result.verdict is not None

    def would_lose(self, earlier: dict[str, Any]) -> str | None:
        if (model := earlier.get(_MODEL, self._patches.model)) != self._patches.model:
            return f"the results of {model or 'another model'}"
        lost = set(earlier.get("submitted_ids", ())).difference(self._samples)
        return f"tasks that this run leaves out, such as {min(lost)}" if lost else None

    def report(self, out: OutFolder) -> list[Entry]:
        tasks, rates = self.plan.tasks, {name: self._rate(name, out) for name in self._samples}
        entries = [Entry(name, tasks.repo(name), *self._status(name, out)) for name in self._ids]
        report, self.notes = self._official_report(entries, out), []
        if any(rate.samples > 1 for rate in rates.values()):
            estimates = pass_at_k(rates.values())
            report["pass_at_k"] = {k: each._asdict() for k, each in estimates.items()}
            report["pass_rates"] = {
                name: rate._asdict() | {"pass_rate": rate.pass_rate} for name, rate in rates.items()
            }
            total = Rate(*map(sum, zip(*rates.values(), strict=True)))
            self.notes += [
                f"That counts each task's first sample. Of all {total.samples} samples, "
                f"{total.graded} were graded and {total.resolved} resolved.",
                *[f"{describe(estimates)}."] * bool(estimates),
            ]
            entries = [_with_rate(entry, rates.get(entry.instance_id)) for entry in entries]
        if band := self._band:
            chosen = [name for name, rate in rates.items() if band.holds(rate)]
            with out.replacing(self.reports[-1]) as path:
                tasks.write(chosen, path)
            self.notes.append(
                f"Chosen for a pass rate from {band.low:g} to {band.high:g}: "
                f"{len(chosen)} of {len(rates)} tasks."
            )
        with out.replacing("report.json") as path:
            path.write_text(json.dumps(report, indent=2) + "\n")
        with out.replacing("report.html") as path:
            write_page(
                path,
                " on ".join(filter(None, [self._patches.model, tasks.name])),
                self.success,
                entries,
                lambda name: self._results(name, out),
                self.notes,
            )
        return entries

    def _rate(self, instance_id: str, out: OutFolder) -> Rate:
        jobs = self._samples[instance_id]
        passes = [each.resolved for each in verdicts(out.result(job) for job in jobs if job)]
        return Rate(len(jobs), len(passes) + jobs.count(None), sum(passes))

    def _results(self, instance_id: str, out: OutFolder) -> list[Result]:
        jobs = dict.fromkeys(self._samples.get(instance_id, ()))
        return [result for job in jobs if job and (result := out.result(job))]

    def _status(self, instance_id: str, out: OutFolder) -> tuple[str, Tone]:
        if instance_id not in self._samples:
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
            "submitted": sorted(self._samples),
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
        results = filter(None, map(out.result, self._jobs.values()))
        changed = {
            result.instance_id: {"outcome": result.verdict.outcome, "official": result.unguarded}
            for result in results
            if result.verdict is not None and result.changed_by_guards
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
            _MODEL: self._patches.model,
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


def _with_rate(entry: Entry, rate: Rate | None) -> Entry:
    if not rate or not rate.graded:
        return entry
    return entry._replace(note=f"{rate.resolved} of {rate.graded} samples resolved")


def _harness_log(result: Result, out: OutFolder) -> str:
    if result.failure:
        return result.failure.message
    path = out.path / (result.log or "")
    text = path.read_text(errors="replace") if path.is_file() else ""
    timed_out = result.verdict is not None and result.verdict.outcome is Outcome.TIMEOUT
    return text + "\nTimeout error: 0 seconds exceeded." * bool(timed_out)
