"""The rules by which harnesses other than today's swebench hold statuses against test lists."""

import re
from collections.abc import Mapping
from typing import Literal

from pool_protocol.verifiers.base import ListResult, ListResults, Outcome, Score

Rule = Literal["swebench_2", "swesmith", "live", "all_passed", "exactly_passed"]

_MISSING = ""
_PASSED, _EXPECTED = {"PASSED"}, {"PASSED", "XFAIL"}
# The statuses that a rule accepts of a FAIL_TO_PASS test, and of a PASS_TO_PASS test.
_MAKERS: dict[Rule, tuple[set[str], set[str]]] = {
    "swebench_2": ({*_EXPECTED, "SKIPPED"}, {*_EXPECTED, "SKIPPED"}),
    "swesmith": ({*_EXPECTED, "SKIPPED"}, {*_EXPECTED, "SKIPPED"}),
    "live": (_PASSED, {"PASSED", "SKIPPED", _MISSING}),
    "all_passed": (_PASSED, _PASSED),
    "exactly_passed": (_PASSED, _PASSED),
}
_OURS = (_EXPECTED, {*_EXPECTED, "SKIPPED"})

_TIME = r"\s{0,9}\d{1,20}(?:\.\d+)?\s*m?s\s*"
_DURATION = re.compile(
    rf"(?:\({_TIME}\)\s*)?(?:\[{_TIME}\]\s*)?$|\s{{1,9}}in\s+\d+(?:\.\d+)?\s+m?sec\b", re.IGNORECASE
)


def judge(
    rule: Rule, statuses: Mapping[str, str], lists: tuple[list[str], list[str]], official: bool
) -> Score:
    """Unless `official`, a skipped target and a missing test fail under every rule."""
    if rule == "swebench_2":  # Its pytest parsers cut a name at the first space.
        statuses = {name.partition(" ")[0]: each for name, each in statuses.items()} | {**statuses}
    if rule == "exactly_passed":
        statuses = {_timeless(name): status for name, status in statuses.items()}
        lists = list(map(_timeless, lists[0])), list(map(_timeless, lists[1]))

    def sort(index: int) -> ListResult:
        accepted = _MAKERS[rule][index] if official else _MAKERS[rule][index] & _OURS[index]
        result = ListResult(success=[], failure=[])
        for name in lists[index]:
            good = statuses.get(name, _MISSING) in accepted
            (result.success if good else result.failure).append(name)
        return result

    tests, listed = ListResults(FAIL_TO_PASS=sort(0), PASS_TO_PASS=sort(1)), lists[0] + lists[1]
    if statuses.keys().isdisjoint(listed):
        error = "the log shows none of the listed tests"
        return Score(outcome=Outcome.NO_RESULTS, error=error, tests=tests).naming_the_missing(
            statuses
        )
    if tests.FAIL_TO_PASS.failure or tests.PASS_TO_PASS.failure:
        return Score.of(False, tests).naming_the_missing(statuses)
    passed = {name for name, status in statuses.items() if status == "PASSED"}
    if rule == "exactly_passed" and (extra := passed.difference(listed)):
        error = f"only the listed tests may pass, and so did {min(extra)[:300]}"
        return Score(outcome=Outcome.TESTS_FAILED, error=error, tests=tests)
    return Score.of(True, tests)


def _timeless(name: str) -> str:
    """Some runners print a test's duration as part of its name."""
    return _DURATION.sub("", name).strip()
