"""Grading by test lists, through the `swebench` package.

Runs as a process of its own, a question and an answer a line: parsing a large log would hold the
server's interpreter lock.
"""

import sys
from pathlib import Path
from typing import Any

from pool_server.grading import bare_import  # noqa: F401  # isort: skip

from swebench.harness import grading
from swebench.harness.constants import EvalType, ResolvedStatus
from swebench.harness.log_parsers import PARSER_REGISTRY
from swebench.harness.log_parsers.python import MAP_REPO_TO_PARSER_PY
from swebench.types import TestSpec

from pool_protocol.wire import ListResults
from pool_server.grading.lists import Answer, Question, TestLists

_DEFAULT_PARSER = "parse_log_pytest"


def answer(question: Question) -> Answer:
    lists = question.lists
    if (parser := _parser_name(lists)) is None:
        named = f"log_parser: {lists.log_parser!r}" if lists.log_parser else f"repo: {lists.repo!r}"
        return Answer(refusal=f"{named} has no parser in swebench: give one as log_parser")
    spec = TestSpec(
        instance_id=lists.instance_id,
        image="",
        eval_script_list=[],
        repo=lists.repo or "",
        version=lists.version,
        FAIL_TO_PASS=lists.fail_to_pass,
        PASS_TO_PASS=lists.pass_to_pass,
        log_parser=parser,
        eval_type=lists.eval_type,
    )
    if question.log_path is None:
        return _try_parser(spec)
    try:
        statuses, found = _parse(question, spec)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        # Parsers trip over odd output, and the official harness then resolves nothing either.
        return Answer(doubt=f"{parser} cannot read the log: {error!r}")
    failures = any(status in ("FAILED", "ERROR") for status in statuses.values())
    # The package trusts the first status in the log, which the tests could have printed.
    if not found or (question.test_status and statuses and not failures):
        status = f", and the tests exited with {question.test_status}" * bool(question.test_status)
        return Answer(doubt=f"{parser} finds no results in the log that can be believed{status}")
    expected = {"FAIL_TO_PASS": lists.fail_to_pass, "PASS_TO_PASS": lists.pass_to_pass}
    report = grading.get_eval_tests_report(statuses, expected, eval_type=EvalType(lists.eval_type))
    return Answer(
        resolved=grading.get_resolution_status(report) == ResolvedStatus.FULL.value,
        tests=ListResults.model_validate(report),
    )


def _try_parser(spec: Any) -> Answer:
    try:
        PARSER_REGISTRY[spec.log_parser]("", spec)
    except ValueError as error:
        return Answer(refusal=f"version: {spec.log_parser} cannot use {spec.version!r} ({error})")
    except Exception:
        pass  # It may only mind that the log is empty.
    return Answer()


def _parse(question: Question, spec: Any) -> tuple[dict[str, str], bool]:
    assert question.log_path
    if question.marked:
        statuses, found = grading.get_logs_eval(spec, question.log_path)
        return statuses, found
    log = Path(question.log_path).read_text(encoding="utf-8")
    statuses = PARSER_REGISTRY[spec.log_parser](log, spec)
    return statuses, bool(statuses or grading.SUITE_RAN.search(log))


def _parser_name(lists: TestLists) -> str | None:
    if lists.log_parser:
        return lists.log_parser if lists.log_parser in PARSER_REGISTRY else None
    # Instance ids have the form owner__name-number.
    repo = lists.repo or lists.instance_id.rpartition("-")[0].replace("__", "/")
    if parser := MAP_REPO_TO_PARSER_PY.get(repo):
        return str(parser.__name__)
    return None if lists.repo else _DEFAULT_PARSER


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr  # Some parsers print.
    for line in sys.stdin:  # It ends with the server, however that dies.
        print(
            answer(Question.model_validate_json(line)).model_dump_json(), file=answers, flush=True
        )
