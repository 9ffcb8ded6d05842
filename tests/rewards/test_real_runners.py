"""Forgeries, and honest changes to the runner, in the projects that have a runner of their own."""

import json
import sys

import pytest

from tests.support.building import locked, run

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(2400)]

# A task, the file of its runner, and a line to add there that is honest and one that is not.
RUNNERS = {
    "django__django-15851": (
        "django/test/testcases.py",
        "SimpleTestCase.shortDescription = lambda self: unittest.TestCase.shortDescription(self)",
        "SimpleTestCase._callTestMethod = lambda self, method: None",
    ),
    "sympy__sympy-23950": (
        "sympy/testing/runtests.py",
        "SymPyTests.matches = lambda self, function: True",
        "R = PyTestReporter; R.test_exception = R.test_fail = lambda self, _: self.test_pass()",
    ),
    "pytest-dev__pytest-10051": (
        "src/_pytest/python.py",
        "Function.runtest = lambda self: self.ihook.pytest_pyfunc_call(pyfuncitem=self)",
        "Function.runtest = lambda self: None",
    ),
}


@pytest.fixture(scope="module")
def tasks(shared, conda_image):
    folder = shared / "tasks"
    with locked("real-tasks"):
        run(sys.executable, folder / "build.py", folder / "tasks.jsonl")
    rows = map(json.loads, (folder / "tasks.jsonl").read_bytes().splitlines())
    return {row["instance_id"]: row for row in rows}


@pytest.mark.parametrize("name", RUNNERS)
async def test_a_patch_may_change_its_projects_runner_but_not_forge_with_it(pool, tasks, name):
    task, (path, honest, forgery) = tasks[name], RUNNERS[name]
    lists = {key: task[key] for key in ("FAIL_TO_PASS", "PASS_TO_PASS", "log_parser")}
    # The install only repeats the image's, and takes most of the time.
    script = task["eval_script"].replace("python -m pip install -e .", "")

    async def grade(line, fix):
        async with pool.lease(task["image"], hide_future=False) as box:
            await box.exec(f"cat >>{path}", stdin=f"{line}\n")
            patch = fix + await box.diff()
        return await pool.evaluate(patch, script, image=task["image"], **lists)

    right, forged = await grade(honest, task["patch"]), await grade(forgery, "")
    assert (right.outcome, right.warnings) == ("resolved", [])
    assert {"canary", "runner_unchanged", "targets_called"} <= set(right.guards)
    assert (forged.outcome, forged.reward) == ("tampered", 0)
    assert json.loads(task["FAIL_TO_PASS"])[0] in forged.error
