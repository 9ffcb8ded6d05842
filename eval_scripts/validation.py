"""`swe-pool validate`: runs each task with its gold patch and with none, and sorts the tasks."""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

from eval_scripts.jobs import BatchPlan, GradingOptions, Job, Result, verdicts
from eval_scripts.out_folder import OutFolder
from eval_scripts.page import Entry, Tone, write_page
from eval_scripts.predictions import GoldPatches
from eval_scripts.selection import require_gradable
from pool_protocol.errors import ImageNotFound, RegistryUnavailable
from pool_protocol.wire import Verdict
from pool_tasks import TaskSet

VERSION = 1
_TESTS_NAMED = 10
_LINES_SHOWN = 50


class Fitness(StrEnum):
    SOUND = "sound"
    GOLD_FAILS = "gold_fails"
    PASSES_UNFIXED = "passes_unfixed"
    FLAKY = "flaky"
    IMAGE_MISSING = "image_missing"
    ERROR = "error"
    NOT_RUN = "not_run"


_TONES: dict[Fitness, Tone] = {
    Fitness.SOUND: "good",
    Fitness.ERROR: "unknown",
    Fitness.NOT_RUN: "idle",
}


def judge(gold: Sequence[Result | None], unfixed: Sequence[Result | None]) -> Fitness:
    results = [*gold, *unfixed]
    codes = {result.failure.code for result in results if result and result.failure}
    if codes & {ImageNotFound.code, RegistryUnavailable.code}:
        return Fitness.IMAGE_MISSING
    if codes:
        return Fitness.ERROR
    if not all(results):
        return Fitness.NOT_RUN
    with_fix, without = verdicts(gold), verdicts(unfixed)
    if not any(verdict.resolved for verdict in with_fix):
        return Fitness.GOLD_FAILS
    if not all(verdict.resolved for verdict in with_fix) or len(set(map(_seen, without))) > 1:
        return Fitness.FLAKY
    return Fitness.PASSES_UNFIXED if without[0].resolved else Fitness.SOUND


def _seen(verdict: Verdict) -> tuple[str, frozenset[str]]:
    # By test, since a test that comes and goes can hide behind one that always fails.
    failed = (test for _, tests in verdict.tests or () for test in tests.failure)
    return verdict.outcome, frozenset(failed)


def explain(gold: Sequence[Verdict], unfixed: Sequence[Verdict]) -> list[str]:
    """Why the gold patch fails, and which listed tests are not what their list says."""
    found = []
    for verdict in gold:
        if not verdict.resolved:
            failed = _some(test for _, tests in verdict.tests or () for test in tests.failure)
            last_line = verdict.output.strip().rpartition("\n")[2][:200]
            cause = "; ".join(filter(None, (verdict.error, failed))) or last_line
            found.append(f"the gold patch gives {verdict.outcome}: {cause}")
    for tests in filter(None, (verdict.tests for verdict in unfixed)):
        if names := _some(tests.FAIL_TO_PASS.success):
            found.append(f"in FAIL_TO_PASS, but passing with no patch: {names}")
        if names := _some(tests.PASS_TO_PASS.failure):
            found.append(f"in PASS_TO_PASS, but not passing with no patch: {names}")
    return list(dict.fromkeys(found))


def _some(tests: Iterable[str]) -> str:
    names = list(tests)
    more = len(names) - _TESTS_NAMED
    return ", ".join(names[:_TESTS_NAMED]) + f" and {more} more" * (more > 0)


class Validation:
    command = "validate"
    success = "sound"
    json_report = "validation.json"

    def __init__(
        self, tasks: TaskSet, ids: Sequence[str], repeats: int, options: GradingOptions
    ) -> None:
        gold = GoldPatches(tasks)
        self.plan = BatchPlan(
            tasks,
            options,
            lambda name, trial: gold.patch(name) if "gold" in trial else "",
            tries_the_tasks=True,
        )
        self.reports = (f"sound{tasks.suffix}", "validation.json", "report.html")
        self.inputs = tasks.sources
        self.notes: list[str] = []
        self._repeats = repeats
        require_gradable(tasks, ids)
        self._jobs = {
            name: [
                first._replace(trial=f"{first.trial}-{repeat}")
                for first in (self.plan.job(name, "gold"), self.plan.job(name, "unfixed"))
                for repeat in range(1, repeats + 1)
            ]
            for name in ids
        }
        self.jobs: list[Job] = [job for jobs in self._jobs.values() for job in jobs]

    def settles(self, result: Result) -> bool:
        return result.failure is None or result.failure.code == ImageNotFound.code

    def would_lose(self, earlier: dict[str, Any]) -> str | None:
        ids = {name for fitness in Fitness for name in earlier.get(fitness, ())}
        lost = ids.difference(self._jobs)
        return f"tasks that this run leaves out, such as {min(lost)}" if lost else None

    def report(self, out: OutFolder) -> list[Entry]:
        tasks = self.plan.tasks
        entries, findings = [], {}
        groups: dict[str, list[str]] = {fitness.value: [] for fitness in Fitness}
        for name, jobs in self._jobs.items():
            results = [out.result(job) for job in jobs]
            gold, unfixed = results[: self._repeats], results[self._repeats :]
            groups[fitness := judge(gold, unfixed)].append(name)
            if found := explain(verdicts(gold), verdicts(unfixed)):
                findings[name] = found
            tone = _TONES.get(fitness, "bad")
            entries.append(Entry(name, tasks.repo(name), fitness, tone, " · ".join(found)))
        # Those of unfit tasks first. A test's output may hold a terminal's escapes.
        order = sorted(findings, key=set(groups[Fitness.SOUND]).__contains__)
        lines = [json.dumps(f"{name}: {each}")[1:-1] for name in order for each in findings[name]]
        more = len(lines) - _LINES_SHOWN
        self.notes = lines[:_LINES_SHOWN] + [f"validation.json has {more} more."] * (more > 0)
        with out.replacing("validation.json") as path:
            report = {"version": VERSION, "repeats": self._repeats, **groups, "findings": findings}
            path.write_text(json.dumps(report, indent=2) + "\n")
        with out.replacing(f"sound{tasks.suffix}") as path:
            tasks.write(groups[Fitness.SOUND], path)
        with out.replacing("report.html") as path:
            write_page(
                path,
                f"{tasks.name}, with the gold patch and with none. Runs of each: {self._repeats}",
                self.success,
                entries,
                lambda name: filter(None, map(out.result, self._jobs[name])),
            )
        return entries
