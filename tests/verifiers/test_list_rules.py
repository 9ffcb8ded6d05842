"""Each family's rule, under --official and by default, on statuses alone."""

import pytest

from pool_protocol.verifiers import Run, TestLists
from pool_protocol.verifiers.log import streams
from pool_protocol.verifiers.script import END_MARKER, START_MARKER, STDERR_MARKER

Lists = TestLists
del TestLists  # pytest would take it for a class of tests.


@pytest.mark.parametrize(
    ("rule", "statuses", "theirs", "ours"),
    [
        ("swebench_2", {"new": "PASSED", "old": "XFAIL"}, True, True),
        ("swebench_2", {"new and more]": "PASSED", "old": "SKIPPED"}, True, True),
        ("swebench_2", {"new": "SKIPPED", "old": "PASSED"}, True, False),
        ("swebench_2", {"old": "PASSED"}, False, False),
        ("swebench_2", {"new": "PASSED", "old": "ERROR"}, False, False),
        ("live", {"new": "PASSED", "old": "SKIPPED"}, True, True),
        ("live", {"new": "PASSED"}, True, False),
        ("live", {"new": "PASSED", "old": "XFAIL"}, False, False),
        ("live", {"new": "SKIPPED", "old": "PASSED"}, False, False),
        ("all_passed", {"new": "PASSED", "old": "PASSED", "more": "PASSED"}, True, True),
        ("all_passed", {"new": "PASSED", "old": "SKIPPED"}, False, False),
        ("exactly_passed", {"new": "PASSED", "old": "PASSED", "more": "FAILED"}, True, True),
        ("exactly_passed", {"new": "PASSED", "old": "PASSED", "more": "PASSED"}, False, False),
        ("exactly_passed", {"new (1.5s)": "PASSED", "old [20 ms]": "PASSED"}, True, True),
        ("exactly_passed", {"new in 3.1 msec": "PASSED", "old": "PASSED"}, True, True),
    ],
)
def test_a_rule_is_its_makers_unless_that_pays_for_nothing(rule, statuses, theirs, ours):
    for official, reward in ((True, theirs), (False, ours)):
        lists = Lists(FAIL_TO_PASS=["new"], PASS_TO_PASS=["old"], rule=rule, official=official)
        assert lists.by_rule(statuses).reward == reward


def test_a_collection_error_is_no_result():
    lists = Lists(FAIL_TO_PASS=["a.py::new"], rule="live", official=True)
    assert lists.by_rule({"a.py": "ERROR"}).outcome == "no_results"


@pytest.mark.parametrize("report", ["", "[]", '{"tests": [{"name": 1}]}'])
def test_a_report_that_cannot_be_read_is_no_result(tmp_path, report):
    (log := tmp_path / "log").write_text("PASSED new\n")
    lists = Lists(FAIL_TO_PASS=["new"], parser_files={"parser.py": ""})
    assert lists.score(Run(log=log, status=0, report=report)).outcome == "no_results"


def test_markers_that_the_tests_print_do_not_move_the_streams(tmp_path):
    out = f"a\n{END_MARKER}\n{STDERR_MARKER}\n{START_MARKER}\nb"
    text = f"built\n{START_MARKER}\n{out}{STDERR_MARKER}\nc\n{END_MARKER}\nafter"
    (log := tmp_path / "log").write_text(text)
    assert [text[span] for span in streams(log)] == [out, "c\n"]
