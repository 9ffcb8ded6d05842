"""Grading by test lists, through the `swebench` package."""

from pathlib import Path
from typing import Any

from swebench.harness import grading
from swebench.harness.constants import EvalType, ResolvedStatus
from swebench.harness.log_parsers import PARSER_REGISTRY
from swebench.harness.log_parsers.python import MAP_REPO_TO_PARSER_PY
from swebench.types import TestSpec

from pool_protocol.errors import BadRequest
from pool_protocol.verifiers import swesmith_profiles
from pool_protocol.verifiers.base import ListResults, Outcome, Score
from pool_protocol.verifiers.log import streams
from pool_protocol.verifiers.pytest_log import advice, read_pytest, read_verbose
from pool_protocol.verifiers.script import has_markers
from pool_protocol.verifiers.test_lists import TestLists


def any_pytest(log: str, spec: Any) -> dict[str, str]:
    """Lists that were made with swebench's parser have its names, which end at a space."""
    return {**PARSER_REGISTRY["parse_log_pytest"](log, spec), **read_pytest(log)}


PARSER_REGISTRY[any_pytest.__name__] = any_pytest
PARSER_REGISTRY["verbose_pytest"] = lambda log, _: read_verbose(log)


def check_parser(lists: TestLists) -> None:
    spec = _spec(lists)
    try:
        PARSER_REGISTRY[spec.log_parser]("", spec)
    except ValueError as error:
        raise BadRequest(
            f"version: {spec.log_parser} cannot use {spec.version!r} ({error})"
        ) from None
    except Exception:
        pass  # It may only mind that the log is empty.


def judge(lists: TestLists, log: Path, test_status: int | None) -> Score:
    spec = _spec(lists)
    try:
        if lists.rule:
            output = log.read_bytes()[streams(log)[0]].decode().replace("\r\n", "\n")
            return lists.by_rule(PARSER_REGISTRY[spec.log_parser](output.replace("\r", "\n"), spec))
        statuses, found = _parse(log, spec, has_markers(lists.eval_script))
    except (OSError, MemoryError):
        raise
    except Exception as error:
        # Parsers trip over odd output, and the official harness then resolves nothing either.
        return _unreadable(f"{spec.log_parser} cannot read the log: {error!r}")
    failures = any(status in ("FAILED", "ERROR") for status in statuses.values())
    # The package trusts the first status in the log, which the tests could have printed.
    if not found or (test_status and statuses and not failures and not lists.official):
        status = f", and the tests exited with {test_status}" if test_status else ""
        return _unreadable(
            f"{spec.log_parser} finds no results in the log that can be believed{status}"
            + _advice(log) * (not statuses)
        )
    expected = {"FAIL_TO_PASS": lists.FAIL_TO_PASS, "PASS_TO_PASS": lists.PASS_TO_PASS}
    report = grading.get_eval_tests_report(statuses, expected, eval_type=EvalType(lists.eval_type))
    resolved = grading.get_resolution_status(report) == ResolvedStatus.FULL.value
    score = Score.of(resolved, ListResults.model_validate(report)).naming_the_missing(statuses)
    # pytest's parser takes any line that begins with ERROR for a test.
    if resolved or not statuses.keys().isdisjoint([*lists.FAIL_TO_PASS, *lists.PASS_TO_PASS]):
        return score
    why = f"the log shows none of the listed tests{_advice(log)}"
    return score.model_copy(update={"outcome": Outcome.NO_RESULTS, "error": why})


def statuses_in(log: Path, lists: TestLists) -> dict[str, str]:
    """What grading would read from the log, for making lists."""
    spec = _spec(lists)
    if spec.log_parser == any_pytest.__name__:
        return read_pytest(log.read_text())
    return _parse(log, spec, marked=True)[0]


def _advice(log: Path) -> str:
    return advice(log.read_text(errors="replace"))


def _unreadable(reason: str) -> Score:
    return Score(outcome=Outcome.NO_RESULTS, error=reason)


def _parse(log: Path, spec: Any, marked: bool) -> tuple[dict[str, str], bool]:
    if marked:
        statuses, found = grading.get_logs_eval(spec, str(log))
        return statuses, found
    text = log.read_text(encoding="utf-8")
    statuses = PARSER_REGISTRY[spec.log_parser](text, spec)
    return statuses, bool(statuses or grading.SUITE_RAN.search(text))


def _spec(lists: TestLists) -> Any:
    shared = {"instance_id", "repo", "version", "FAIL_TO_PASS", "PASS_TO_PASS", "eval_type"}
    fields = lists.model_dump(include=shared)
    return TestSpec(image="", eval_script_list=[], log_parser=_parser_name(lists), **fields)


def _parser_name(lists: TestLists) -> str:
    if (lists.log_parser or "").startswith(swesmith_profiles.PARSER):
        try:
            profile = swesmith_profiles.profile(str(lists.log_parser).partition(":")[2])
        except LookupError as lack:
            raise BadRequest(f"log_parser: on the pool, {lack}") from None
        PARSER_REGISTRY[lists.log_parser] = lambda log, _: profile.log_parser(log)
    if lists.log_parser in PARSER_REGISTRY:
        return str(lists.log_parser)
    if not lists.log_parser:
        # Instance ids have the form owner__name-number.
        repo = lists.repo or lists.instance_id.rpartition("-")[0].replace("__", "/")
        if parser := MAP_REPO_TO_PARSER_PY.get(repo):
            return str(parser.__name__)
        if not lists.repo or "pytest" in lists.eval_script:
            return any_pytest.__name__
    named = f"log_parser: {lists.log_parser!r}" if lists.log_parser else f"repo: {lists.repo!r}"
    raise BadRequest(f"{named} has no parser in swebench: give one as log_parser")
