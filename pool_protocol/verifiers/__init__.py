"""The kinds of verifier. A new kind is a file here, named in `AnyVerifier` and `GradedBy`."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field

from pool_protocol.verifiers.base import ListResults, Outcome, Run, Score, Verifier
from pool_protocol.verifiers.exit_code import ExitCode, TestExitCode
from pool_protocol.verifiers.expected_results import ExpectedResults
from pool_protocol.verifiers.reward_file import RewardFile
from pool_protocol.verifiers.script import has_markers
from pool_protocol.verifiers.test_lists import TestLists

__all__ = [
    "AnyVerifier",
    "GradedBy",
    "ListResults",
    "Outcome",
    "Run",
    "Score",
    "TestLists",
    "Verifier",
    "choose_verifier",
]

AnyVerifier = Annotated[
    TestLists | TestExitCode | ExitCode | ExpectedResults | RewardFile, Field(discriminator="kind")
]


class GradedBy(StrEnum):
    TESTS = "tests"
    TEST_EXIT_CODE = "test_exit_code"
    EXIT_CODE = "exit_code"
    EXPECTED_RESULTS = "expected_results"
    REWARD_FILE = "reward_file"


def choose_verifier(**fields: Any) -> AnyVerifier:
    """The kind that makes the best use of a SWE-bench row's fields. None counts as absent."""
    given = {name: value for name, value in fields.items() if value is not None and name != "kind"}
    # The official harness runs its scripts as root, in the image's bare environment.
    marked = has_markers(given.get("eval_script", ""))
    given = {"as_root": marked, "login": not marked} | given
    if given.get("FAIL_TO_PASS") or given.get("PASS_TO_PASS"):
        return TestLists(**given)
    return TestExitCode(**given) if marked else ExitCode(**given)
