"""What every kind of verifier states, and the run that it scores."""

import bisect
import difflib
from abc import abstractmethod
from collections.abc import Collection, Mapping
from enum import StrEnum
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel

from pool_protocol.fields import PathName, Request, Seconds, Text, UserName
from pool_protocol.verifiers.log import summarize
from pool_protocol.verifiers.script import has_markers, patched_paths

_HINTS, _NEIGHBOURS = 10, 10


class Outcome(StrEnum):
    RESOLVED = "resolved"
    TESTS_FAILED = "tests_failed"
    NO_RESULTS = "no_results"
    PATCH_REJECTED = "patch_rejected"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    TAMPERED = "tampered"
    FORFEITED = "forfeited"


class ListResult(BaseModel):
    """How the tests of one list did, under the official report's keys."""

    success: list[str]
    failure: list[str]


class ListResults(BaseModel):
    FAIL_TO_PASS: ListResult
    PASS_TO_PASS: ListResult


class Run(BaseModel):
    """All that a run of the eval script left behind."""

    log: Path
    status: int
    timed_out: bool = False
    log_is_cut: bool = False
    results: Mapping[str, str] = {}
    """The text of those of the verifier's `result_paths` that exist."""
    report: str = ""
    """What the verifier's `own_parser` made of the log."""
    parser_error: str = ""


class Score(BaseModel):
    outcome: Outcome
    reward: float = 0
    error: str = ""
    tests: ListResults | None = None
    missing_tests: dict[str, str] = {}
    returncode: int = -1
    output: str = ""
    unbuilt: bool = False
    """Whether the step before the tests failed, so that older code may have been tested."""
    undownloaded: bool = False
    """Whether a download failed, so that no other run can show the work to be at fault."""

    @classmethod
    def of(cls, passed: bool, tests: ListResults | None = None) -> "Score":
        outcome = Outcome.RESOLVED if passed else Outcome.TESTS_FAILED
        return cls(outcome=outcome, reward=passed, tests=tests)

    def naming_the_missing(self, seen: Collection[str]) -> "Score":
        """Tell the failures that the log does not show from those that ran and failed."""
        lists = [each for _, each in self.tests or ()]
        missing = {name: "" for each in lists for name in each.failure if name not in seen}
        if missing:
            listed = {name for each in lists for name in (*each.success, *each.failure)}
            others = sorted(name for name in seen if name not in listed and len(name) < 500)
            for name in list(missing)[:_HINTS]:
                # Names that sort beside it share its beginning, and comparing all would be slow.
                place = bisect.bisect(others, name)
                near = others[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]
                missing[name] = "".join(difflib.get_close_matches(name[:500], near, 1, 0.8))
        return self.model_copy(update={"missing_tests": missing})


LOG_IS_CUT = Score(outcome=Outcome.NO_RESULTS, error="the log passed the pool's --max-log")


class Verifier(Request):
    takes: ClassVar[Literal["patch", "state"]] = "patch"
    """A patch is graded in a fresh container. A state is graded in the agent's own."""

    eval_script: Text = ""
    files: dict[PathName, str] = {}
    """Written into the container before the script runs."""
    test_patch: str = ""
    """The hidden tests, which the script applies. A patch may not touch their files."""
    timeout: Seconds = 1800
    as_root: bool = False
    """Otherwise the patch is applied, and the script runs, as the image's user."""
    user: UserName | None = None
    """Takes the place of the image's user."""
    login: bool = True
    """Whether the script gets the image's login environment."""
    official: bool = False
    """Score by the makers' own rule, also where that pays for nothing."""

    @property
    def flaw(self) -> str | None:
        """Why it could not tell a fix from none."""
        return None if self.eval_script.strip() else "it has no eval_script"

    @property
    def caveat(self) -> str | None:
        """A warning for each of its verdicts."""
        return None

    @property
    def protected_paths(self) -> set[str]:
        return patched_paths([self.eval_script, self.test_patch])

    def protects(self, path: str) -> bool:
        """For paths beyond `protected_paths`, which it knows only by their kind."""
        return False

    @property
    def target_doctests(self) -> dict[str, list[str]]:
        """The source files that hold a target test, with the names of those tests."""
        return {}

    @property
    def result_paths(self) -> tuple[str, ...]:
        """Files that are emptied or removed before the script runs, and read afterwards."""
        return ()

    @property
    def parser(self) -> tuple[str | None, ...]:
        """What chooses its log parser, if it has one. It is then scored in another process."""
        return ()

    @property
    def own_parser(self) -> Mapping[str, str]:
        """The files of a parser that came with the task, which may run only in a container."""
        return {}

    def check_parser(self) -> None:
        """Raises `BadRequest` if that parser cannot be had."""

    def score(self, run: Run) -> Score:
        """Depends on nothing but the verifier and the run. It reads the log, so it blocks."""
        log = summarize(run.log, has_markers(self.eval_script))
        if run.timed_out:
            error = f"the script passed its {self.timeout:g} s"
            return Score(outcome=Outcome.TIMEOUT, error=error, output=log.tail)
        status = run.status if log.test_status is None else log.test_status
        score = self.judge(run, log.test_status)
        seen = {"returncode": status, "output": log.tail, "unbuilt": log.unbuilt}
        return score.model_copy(update=seen)

    @abstractmethod
    def judge(self, run: Run, test_status: int | None) -> Score:
        """`test_status` is that of the command between SWE-bench's markers, if it ended."""
