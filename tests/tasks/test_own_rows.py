"""Our own row format, and pytest's logs where a row names no parser."""

import subprocess
import sys

import pytest

from pool_protocol.verifiers import Run
from pool_protocol.verifiers.pytest_log import read_pytest
from pool_tasks.families import read_task
from tests.tasks.rows import row

SUITE = """
import pytest
@pytest.mark.parametrize("x", ["a b", "c] - d", "PASSED"])
def test_p(x): assert x != "c] - d", "no [1] - PASSED"
class TestC:
    def test_ok(self): pass
@pytest.mark.xfail(reason="it is (known)")
def test_x(): assert 0
"""
PASSING = ["a test.py::test_p[a b]", "a test.py::test_p[PASSED]", "a test.py::TestC::test_ok"]
FAILING = "a test.py::test_p[c] - d]"


def test_a_row_can_say_all_that_a_task_can():
    options = {"setup": "make", "cwd": "/src", "network": "none", "cpus": 2}
    columns = {"env": '{"A": 1, "B": null}', "memory": "1g", "timeout": 7, "allow": float("nan")}
    task = read_task(row(**options, **columns, verifier={"files": {"/t": "x"}}))
    given = task.environment.model_dump(exclude_defaults=True)
    assert given == {"image": "acme/calc:1", "env": {"A": "1"}, "memory": 1 << 30, **options}
    assert (task.verifier.timeout, task.verifier.files) == (7, {"/t": "x"})
    assert read_task(task.model_dump(mode="json")) == task


@pytest.mark.parametrize("bad", [{"memory": "lots"}, {"timeout": -1}, {"env": "A=1"}, {"cwd": 3}])
def test_a_bad_option_is_named(bad):
    with pytest.raises(ValueError, match=rf"\b{next(iter(bad))}: "):
        read_task(row(**bad))


def scored(folder, flags, *targets):
    (folder / "a test.py").write_text(SUITE)
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "pytest", *flags.split(), "a test.py"]
        subprocess.run(command, cwd=folder, stdout=log, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    lists = {"FAIL_TO_PASS": list(targets), "eval_script": "./run-tests"}
    task = read_task({"instance_id": "shop__cart-1", "image": "shop", **lists})
    return task.verifier.score(Run(log=folder / "log", status=1))


@pytest.mark.parametrize("flags", ["-v --color=yes", "-rA --color=yes"])
def test_a_row_with_no_repo_or_parser_is_graded_from_pytests_log(tmp_path, flags):
    score = scored(tmp_path, flags, *PASSING, "a test.py::test_x", FAILING)
    assert score.tests.FAIL_TO_PASS.failure == [FAILING]


def test_a_log_that_names_no_pass_gets_the_flag_to_add(tmp_path):
    score = scored(tmp_path, "-q", *PASSING)
    assert score.outcome == "no_results"
    assert "add -rA" in score.error


def test_xdists_lines_are_read_and_a_failure_stands():
    log = "[gw0] [ 50%] PASSED t.py::a \n[gw1] [100%] FAILED t.py::b \nPASSED t.py::b\n"
    assert read_pytest(log) == {"t.py::a": "PASSED", "t.py::b": "FAILED"}


def test_an_id_like_swebenchs_does_not_choose_the_parser(tmp_path):
    lists = {"FAIL_TO_PASS": ["t.py::test_a"], "test_command": "pytest -rA"}
    task = read_task({"instance_id": "sympy__sympy-1", "image": "mine", **lists})
    log = ">>>>> Start Test Output\nPASSED t.py::test_a\n>>>>> End Test Output\n"
    (tmp_path / "log").write_text(log)
    assert task.verifier.score(Run(log=tmp_path / "log", status=0)).outcome == "resolved"
