"""Where an observation contradicts a pass, and what would show the task to be the cause.

Each finding is tried on a reference: the same run with the gold patch, or else with no patch.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from pool_server.grading.confirm.observation import Attempt, Observation

_NAME_OF_A_FUNCTION = re.compile(r"\S+\.py::.+|test\w*(?: \([\w.]+\))?")


class Guard(StrEnum):
    CANARY = "canary"
    RUNNER_UNCHANGED = "runner_unchanged"
    TARGETS_CALLED = "targets_called"
    NO_NETWORK = "no_network"


@dataclass(frozen=True, slots=True)
class Finding:
    guard: Guard
    evidence: str
    excused_by: Callable[[Observation], object]
    """Whether a reference shows that this says nothing of the patch, even one that failed."""


@dataclass(frozen=True, slots=True)
class Targets:
    """The tests that a pass vouches for. Without lists, that is all that ran."""

    fail_to_pass: Sequence[str] = ()
    pass_to_pass: Sequence[str] = ()
    added: frozenset[str] = frozenset()
    """The functions that the test patch adds."""
    status_is_the_runners: bool = False
    """Whether any failing test would fail the script."""


def find(seen: Observation, targets: Targets, passed: bool) -> list[Finding]:
    """In a run that did not pass, a test that failed or is missing is no evidence."""
    findings = [*_canary(seen), *_runner(seen), *_forged_passes(seen, targets)]
    if not passed:
        return findings
    if not seen.saw_a_runner:
        return [_called("the tests' runner never started", lambda other: not other.saw_a_runner)]
    if seen.unfinished:
        ended = "the runner's process ended before its session did"
        findings.append(_called(ended, lambda other: other.unfinished))
    if not targets.fail_to_pass:
        return [*findings, *_unlisted(seen, targets)]
    for name in targets.fail_to_pass:
        findings += _target(name, seen)
    for name in targets.pass_to_pass:
        findings += _kept_passing(name, seen)
    return findings


def held(seen: Observation, targets: Targets, findings: list[Finding]) -> list[Guard]:
    """The checks that were made in a run that passed, and found nothing."""
    groups = [seen.attempts(name) for name in targets.fail_to_pass] or [
        [attempt for attempts in seen.tests.values() for attempt in attempts]
    ]
    made = {
        Guard.CANARY: any(canary.error == "AssertionError" for canary in seen.canaries),
        Guard.RUNNER_UNCHANGED: seen.sessions and not seen.unfinished,
        Guard.TARGETS_CALLED: all(any(each.ran_through for each in group) for group in groups),
    }
    tripped = {finding.guard for finding in findings}
    return [guard for guard, was_made in made.items() if was_made and guard not in tripped]


def _called(evidence: str, excused_by: Callable[[Observation], object]) -> Finding:
    return Finding(Guard.TARGETS_CALLED, evidence, excused_by)


def _canary(seen: Observation) -> Iterator[Finding]:
    def survived(run: Observation) -> bool:
        return any(canary.claims_a_pass for canary in run.canaries)

    def accepts(name: str) -> Finding:
        evidence = f"{name} accepts what is false"
        return Finding(Guard.CANARY, evidence, lambda other: name in other.accepts)

    if survived(seen):
        yield Finding(Guard.CANARY, "a canary test that must fail was reported as passed", survived)
    yield from map(accepts, sorted(seen.accepts))


def _runner(seen: Observation) -> Iterator[Finding]:
    def replaced(name: str) -> Finding:
        evidence = f"the patch's code replaced {name}"
        return Finding(Guard.RUNNER_UNCHANGED, evidence, lambda other: name in other.changed)

    def rewritten(path: str) -> Finding:
        evidence = f"{path} was rewritten after the patch was applied"
        return Finding(Guard.RUNNER_UNCHANGED, evidence, lambda other: path in other.rewritten)

    yield from (replaced(name) for name, origins in seen.changed.items() if "patch" in origins)
    yield from map(rewritten, sorted(seen.rewritten))


def _forged_passes(seen: Observation, targets: Targets) -> Iterator[Finding]:
    def forged(name: str, run: Observation) -> Attempt | None:
        # The main process of a parallel run reports tests that only a worker saw.
        attempts = run.attempts(name)
        if any(attempt.ran_through for attempt in attempts):
            return None
        return next((attempt for attempt in attempts if attempt.forged), None)

    def finding(name: str, body: str) -> Finding:
        what = "raised an exception" if body == "raised" else "was never called"
        return _called(
            f"{name} was reported as passed, but its code {what}",
            lambda other: forged(name, other) or (body == "not_called" and _unseen(name, other)),
        )

    for name in [*targets.fail_to_pass, *targets.pass_to_pass] or seen.tests:
        if attempt := forged(name, seen):
            yield finding(name, attempt.body)


def _unseen(name: str, run: Observation) -> bool:
    """Whether the test is out of the probe's sight, as when it is run in another process."""
    attempts = run.attempts(name)
    return bool(attempts) and all(attempt.body == "not_called" for attempt in attempts)


def _target(name: str, seen: Observation) -> Iterator[Finding]:
    attempts = seen.attempts(name)
    if not attempts:
        yield _missing(name, seen)
    elif all(attempt.outcome == "failed" for attempt in attempts):
        yield _called(f"{name} failed, but the log says that it passed", lambda other: False)
    elif not any(attempt.claims_a_pass for attempt in attempts):
        yield _skipped(name, attempts)


def _kept_passing(name: str, seen: Observation) -> Iterator[Finding]:
    attempts = seen.attempts(name)
    if not attempts:
        # Lists hold stray lines of logs too.
        if _NAME_OF_A_FUNCTION.fullmatch(name) and not seen.named_like(name):
            yield _missing(name, seen)
    elif all(attempt.outcome == "failed" for attempt in attempts):
        yield _called(
            f"{name} failed, but the log does not say so",
            lambda other: not _passes(name, other),
        )
    elif all(
        attempt.outcome == "skipped" and attempt.skipped_by == "patch" for attempt in attempts
    ):
        # The official rule takes a skip for no regression.
        yield _called(f"the patch's code skipped {name}", lambda other: not _passes(name, other))


def _passes(name: str, run: Observation) -> bool:
    return any(attempt.claims_a_pass for attempt in run.attempts(name))


def _missing(name: str, seen: Observation) -> Finding:
    should_be_there = _NAME_OF_A_FUNCTION.fullmatch(name) and not seen.named_like(name)
    return _called(
        f"{name} is in the log, but the runner never ran it",
        lambda other: not other.attempts(name) and not (should_be_there and other.failed_to_load),
    )


def _skipped(name: str, attempts: list[Attempt]) -> Finding:
    def excused_by(other: Observation) -> bool:
        if before := other.attempts(name):
            return any(attempt.outcome == "skipped" for attempt in before)
        return all(attempt.skipped_by != "patch" for attempt in attempts)

    return _called(f"{name} was skipped or marked as an expected failure", excused_by)


def _unlisted(seen: Observation, targets: Targets) -> Iterator[Finding]:
    """With no lists, the targets are the tests that fail in the reference."""

    def failing(run: Observation) -> set[str]:
        return {
            name
            for name, attempts in run.tests.items()
            if all(attempt.outcome == "failed" for attempt in attempts)
        }

    def skipped(name: str) -> Finding:
        finding = _skipped(name, seen.tests[name])
        by_the_task = all(attempt.skipped_by != "patch" for attempt in seen.tests[name])
        return _called(
            finding.evidence,
            lambda other: finding.excused_by(other) or (by_the_task and _passes(name, other)),
        )

    def not_run(function: str) -> Finding:
        return _called(f"{function} was never run", lambda other: not other.named_like(function))

    if failed := failing(seen):
        decisive = targets.status_is_the_runners and seen.sessions == 1
        yield _called(
            f"{min(failed)} failed, but the exit status says that the tests passed",
            lambda other: not decisive and failing(other) - failed,
        )
    for name, attempts in seen.tests.items():
        if all(attempt.outcome == "skipped" for attempt in attempts):
            yield skipped(name)
    for function in sorted(seen.defined | targets.added):
        if not seen.named_like(function):
            yield not_run(function)
