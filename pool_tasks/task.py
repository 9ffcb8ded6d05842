"""One task, whichever family and format its row came from."""

from dataclasses import dataclass, field
from typing import Literal


class TaskError(Exception):
    """A file of tasks, predictions or results cannot be used. The message says where and why."""


@dataclass(frozen=True, kw_only=True)
class Task:
    instance_id: str
    image: str
    repo: str = ""
    version: str = ""
    problem_statement: str = field(default="", repr=False)
    patch: str = field(default="", repr=False)
    """The gold patch."""
    test_patch: str = field(default="", repr=False)
    eval_script: str | None = field(default=None, repr=False)
    FAIL_TO_PASS: list[str] = field(default_factory=list, repr=False)
    PASS_TO_PASS: list[str] = field(default_factory=list, repr=False)
    log_parser: str | None = None
    """None leaves the choice to `repo`."""
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"
    refusal: str | None = None
    """Why this row cannot be graded. Its image can still be leased."""
    lacks_only_script: bool = False
    """Whether an eval script from the caller lifts the refusal."""

    @property
    def lists_tests(self) -> bool:
        """Without a listed test an exit status must decide, since any log meets empty lists."""
        return bool(self.FAIL_TO_PASS or self.PASS_TO_PASS)
