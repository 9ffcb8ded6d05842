"""Each kind of verifier, on the saved logs of real runs of the plain image's test."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_protocol.errors import BadRequest
from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import Run, choose_verifier
from tests.grading.scripts import LISTS, PYTEST, TARGET, marked

LOGS = Path(__file__).with_name("logs")
MARKED = marked(PYTEST)


def score(log, script=MARKED, status=0, ending=None, **fields):
    verifier = choose_verifier(eval_script=script, **fields)
    return verifier.score(Run(log=LOGS / f"{log}.log", status=status, **ending or {}))


@pytest.mark.parametrize(
    ("log", "by_lists", "by_status", "returncode"),
    [
        ("passed", "resolved", "resolved", 0),
        ("failed", "tests_failed", "tests_failed", 1),
        ("unlisted-failure", "resolved", "tests_failed", 1),
        ("skipped", "no_results", "resolved", 0),
        ("ended-early", "no_results", "no_results", 0),
        ("aborted", "no_results", "tests_failed", 134),
        ("printed-passes", "no_results", "tests_failed", 1),
        ("printed-status", "no_results", "tests_failed", 1),
    ],
)
def test_a_marked_run_is_scored_by_its_tests_though_its_script_exits_0(
    log, by_lists, by_status, returncode
):
    for found, outcome in (score(log, **LISTS), by_lists), (score(log), by_status):
        assert (found.outcome, found.returncode) == (outcome, returncode)
        assert found.reward == (outcome == "resolved")


def test_a_failure_names_its_test_and_shows_only_the_test_run():
    found = score("failed", **LISTS)
    assert found.tests.FAIL_TO_PASS.failure == [TARGET]
    assert "assert -1 == 3" in found.output
    assert "git checkout" not in found.output


def test_a_run_with_no_results_does_not_resolve_where_only_failures_count():
    assert score("no-tests", **LISTS, eval_type="fail_only").outcome == "no_results"


@pytest.mark.parametrize("status", [0, 3])
def test_with_no_markers_lists_decide_if_there_are_any_and_else_the_status(status):
    assert score("unmarked-passed", PYTEST, status, **LISTS).outcome == "resolved"
    assert score("unmarked-failed", PYTEST, status, **LISTS).outcome == "tests_failed"
    assert score("unmarked-passed", PYTEST, status).reward == (status == 0)


@pytest.mark.parametrize("lists", [LISTS, {}])
def test_passes_count_for_nothing_in_a_run_that_timed_out_or_a_log_that_was_cut(lists):
    late, cut = (
        score("passed", ending={how: True}, **lists) for how in ("timed_out", "log_is_cut")
    )
    assert (late.outcome, late.returncode, cut.outcome) == ("timeout", -1, "no_results")
    assert late.reward == cut.reward == 0


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"log_parser": "parse_log_lighthouse"}, "version"),
        ({"log_parser": "nothing"}, "log_parser: 'nothing'"),
        ({"log_parser": None, "repo": "no/such"}, "repo: 'no/such'"),
    ],
)
def test_a_parser_that_cannot_be_had_is_refused(fields, named):
    with pytest.raises(BadRequest, match=named):
        choose_verifier(**LISTS | fields).check_parser()


NAMES = st.none() | st.lists(st.text(max_size=4), max_size=2)


@given(st.sampled_from(["", PYTEST, MARKED]), NAMES, NAMES)
def test_a_task_crosses_the_wire_whole_and_is_refused_without_a_script_or_targets(
    script, targets, others
):
    verifier = choose_verifier(eval_script=script, FAIL_TO_PASS=targets, PASS_TO_PASS=others)
    task = Task(environment=Environment(image="a"), verifier=verifier)
    assert Task.model_validate_json(task.model_dump_json()) == task
    assert bool(task.refusal) == (not script or bool(others and not targets))
