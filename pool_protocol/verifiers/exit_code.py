"""Verifiers for a task with no test lists, where an exit status is the only evidence."""

from typing import Literal

from pool_protocol.verifiers.base import LOG_IS_CUT, Outcome, Run, Score, Verifier

_CURE = "send the test lists, or give the pool the task with --tasks"


class ExitCode(Verifier):
    """The script's own status decides."""

    kind: Literal["exit_code"] = "exit_code"

    def judge(self, run: Run, test_status: int | None) -> Score:
        return Score.of(run.status == 0)


class TestExitCode(Verifier):
    """The status of the command between SWE-bench's markers decides."""

    kind: Literal["test_exit_code"] = "test_exit_code"

    @property
    def caveat(self) -> str:
        return (
            f"graded by an exit status, which fails a right patch if any other test fails: {_CURE}"
        )

    def judge(self, run: Run, test_status: int | None) -> Score:
        if run.log_is_cut:
            return LOG_IS_CUT
        if test_status is None:
            return Score(outcome=Outcome.NO_RESULTS, error="the script ended before its tests did")
        return Score.of(test_status == 0)
