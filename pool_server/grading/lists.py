"""What is asked of the official grader, and what it answers."""

from typing import Literal

from pydantic import BaseModel

from pool_protocol.wire import ListResults


class TestLists(BaseModel):
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"
    log_parser: str | None = None
    repo: str | None = None
    version: str = ""
    instance_id: str = ""


class Question(BaseModel):
    lists: TestLists
    log_path: str | None = None
    """With none, the question is only whether there is a parser."""
    marked: bool = False
    test_status: int | None = None


class Answer(BaseModel):
    resolved: bool = False
    tests: ListResults | None = None
    """None where the log holds no results that can be believed."""
    doubt: str = ""
    """Why it holds none."""
    refusal: str = ""
    """Why the question cannot be answered at all."""
