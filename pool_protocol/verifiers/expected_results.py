"""R2E-Gym's verifier: pytest's short summary must give each test the status that is expected."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from pool_protocol.verifiers.base import (
    LOG_IS_CUT,
    ListResult,
    ListResults,
    Outcome,
    Run,
    Score,
    Verifier,
)

TEST_FILE = re.compile(r"(?:^|/)(?:[Tt]ests?/|test_[^/]*$)|_test\.py$")
_HEADING = "short test summary info"
_STATUSES = ("PASSED", "FAILED", "ERROR")
_COLOUR = re.compile(r"\x1b\[[\d;]*m|[\r\n]")


class ExpectedResults(Verifier):
    kind: Literal["expected_results"] = "expected_results"
    expected: dict[str, str] = {}
    """Each test's status with the gold patch, failures too. A name is `Class.test`."""

    @property
    def flaw(self) -> str | None:
        if not any(name and status == "PASSED" for name, status in self.expected.items()):
            return "it expects no test to pass, so a patch that breaks them all would"
        return super().flaw

    def protects(self, path: str) -> bool:
        """The hidden tests import helpers from the repository's, and no gold patch touches one."""
        return bool(TEST_FILE.search(path))

    def judge(self, run: Run, test_status: int | None) -> Score:
        if run.log_is_cut:
            return LOG_IS_CUT
        expected, found = _by_short_name(self.expected), _by_short_name(dict(self._read(run.log)))
        if not found:
            return Score(outcome=Outcome.NO_RESULTS, error="the log has no summary of the tests")
        wrong = {name for name in expected | found if found.get(name) != expected.get(name)}
        passed = not wrong
        if self.official:  # A file that fails to load has no name, and stands in for any one test.
            passed = len(found) == len(expected) and wrong.isdisjoint(filter(None, found))
        kept = ListResult(success=sorted(expected.keys() - wrong), failure=sorted(wrong))
        unknown = ListResult(success=[], failure=[])
        tests = ListResults(FAIL_TO_PASS=unknown, PASS_TO_PASS=kept)
        return Score.of(passed, tests).naming_the_missing(found)

    def _read(self, log: Path) -> Iterator[tuple[str, str]]:
        headings = 0
        with log.open(encoding="utf-8", errors="replace", newline="\n") as lines:
            for coloured in lines:
                line = _COLOUR.sub("", coloured)
                headings += _HEADING in line
                # The makers also find a status in the message of a failure.
                searched = line if self.official else line.partition(" - ")[0]
                status = next((each for each in _STATUSES if each in searched), None)
                if status and headings == 1:
                    name = line.partition("::")[2].replace("::", ".")
                    yield name if status == "PASSED" else name.partition(" - ")[0], status


def _by_short_name(statuses: Mapping[str, str]) -> dict[str, str]:
    plain = {_COLOUR.sub("", name): status for name, status in statuses.items()}
    return {name.partition(" - ")[0]: status for name, status in sorted(plain.items())}
