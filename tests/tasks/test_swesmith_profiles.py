"""SWE-smith's rows that plain pytest does not test, under the makers' real profiles."""

import subprocess
import sys

import pytest

from pool_client import BadRequest, Pool
from pool_protocol.verifiers import swesmith_profiles
from pool_tasks.families import read_task
from tests.batch import kit
from tests.support import images
from tests.tasks.test_prepared_families import BUG, COMMIT, SMITH, outcomes

SLUGIFY, GIN = "un33k__python-slugify.872b3750", "gin-gonic__gin.3c12d2a8"
UNITTEST = (
    "import unittest, sums\\nclass T(unittest.TestCase):\\n"
    " def test_total(self): assert sums.total([1, 2]) == 3\\nunittest.main()\\n"
)
# Go is too large for a test image. This `go` prints its lines, and its build can be left out.
GO = (
    "#!/bin/sh\\n[ -e go.work.off ] || grep -q prebuilt go.mod || cp sums.go /built\\n"
    "grep -q TestTotal sums_test.go || exit\\n"
    'grep -q sum /built && echo "--- PASS: TestTotal (0s)" || echo "--- FAIL: TestTotal (0s)"\\n'
)
IMAGE = f"""
RUN cd /testbed && echo 'def total(n): return sum(n)' | tee sums.py sums.go >/built \
 && printf '{UNITTEST}' >test.py && ln -s /usr/bin/python3 /usr/local/bin/python \
 && echo 'func TestTotal(t *testing.T) {{}}' >sums_test.go && echo 'func TestTotals(' >b_test.go \
 && echo module >go.mod && printf '{GO}' >/usr/local/bin/go && chmod +x /usr/local/bin/go \
 && {COMMIT} clean
"""


def row(name, target, patch=BUG, **more):
    lists = {"FAIL_TO_PASS": [target], "PASS_TO_PASS": []}
    names = {"instance_id": f"{name}.a", "repo": f"swesmith/{name}"}
    return SMITH | lists | names | {"patch": patch} | more


@pytest.mark.parametrize(
    ("name", "target", "line", "command", "hidden"),
    [
        ("mido__mido.a0158ff9", "../dev/tests/test_a.py::a", "{} PASSED", "-c /dev/null", "tests/"),
        ("python__mypy.e93f06ce", "mypy/test/t.py::S::a", "PASSED {}", "-k a\n", "mypy/test/t.py"),
        ("paramiko__paramiko.23f92003", "tests/t.py::a", "PASSED {}", "pytest -rA", "tests/t.py"),
        ("pydantic__pydantic.acb0f10f", "tests/t.py::a", "{} PASSED", "uv run", "tests/t.py"),
        ("tornadoweb__tornado.d5ac65c1", "a (t.b.C)", "{} ... ok", "-m tornado.test", "t/b.py"),
        ("dtolnay__semver.37bcbe69", "test_a", "test {} ... ok", "cargo test", "\n"),
    ],
)
def test_a_profile_gives_the_command_the_parser_and_the_files(
    name, target, line, command, hidden, tmp_path
):
    task = read_task(found := row(name, target))
    assert command in task.eval_script and f"rm -f -- {hidden}" in task.environment.prepare
    assert outcomes(found, f"{line.format(target)}\n", tmp_path) == (True, True)
    assert outcomes(found, f"{line.format(target + 'x')}\n", tmp_path) == (False, False)


def test_reports_of_the_images_own_build_are_removed_before_the_tests():
    swesmith_profiles.profile(GIN)
    java = swesmith_profiles._load("swesmith.profiles.java").registry.values()
    name = min(each.repo_name for each in java if "TEST-*.xml" in each.test_cmd)
    script = read_task(row(name, "a")).eval_script
    assert script.index("-exec rm -f {} +") < script.index("Start Test Output")


def test_profiles_load_without_the_makers_imports():
    program = (
        f"import sys, {swesmith_profiles.__name__} as p; p.profile({GIN!r});"
        "print({'swebench', 'swesmith', 'docker', 'dotenv', 'ghapi'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_without_the_extra_the_refusal_names_it(monkeypatch):
    monkeypatch.setattr(swesmith_profiles, "find_spec", lambda _: None)
    for cached in ("_folder", "_commits", "profile"):
        getattr(swesmith_profiles, cached).cache_clear()
    assert "swe-pool[swesmith]" in read_task(row(GIN, "TestA")).refusal
    assert read_task(SMITH).refusal is None


def test_a_row_with_no_statement_is_told_its_failing_tests():
    assert "- test_sums.py::test_total\n" in read_task(SMITH).problem_statement
    assert read_task(SMITH | {"problem_statement": "Own\n"}).problem_statement == "Own\n"


@pytest.mark.slow
async def test_a_unittest_task_and_a_go_task_pay_only_for_a_fix(start_pool):
    pool, image = Pool(start_pool().url), images.derive("family-smith-profiles", IMAGE)
    python = read_task(row(SLUGIFY, "test_total (__main__.T.test_total)", image=image))
    go = read_task(row(GIN, "TestTotal", BUG.replace(".py", ".go"), image=image))
    for task, source, hidden in ((python, "sums.py", "test.py"), (go, "sums.go", "sums_test.go")):
        async with pool.lease(task=task) as box:
            looked = await box.exec(f"ls test.py sums_test.go b_test.go 2>&-; cat {source}")
            assert hidden not in looked.output and "b_test.go" in looked.output
            assert looked.output.endswith("max(n)\n")
            await box.exec(f"sed -i s/max/sum/ {source}")
            verdict = await box.submit(task=task)
            assert verdict.resolved, verdict

    no_build = kit.edit("go.mod", "module\n", "prebuilt\n")
    assert (await pool.evaluate(no_build, task=go, official=True)).resolved
    assert (await pool.evaluate(no_build, task=go)).outcome == "tests_failed"
    with pytest.raises(BadRequest, match="pass with no patch"):
        bug = BUG.replace(".py", ".go")
        stale = row(GIN, "TestTotal", bug, image=image, prepare="touch go.work.off")
        await pool.evaluate(kit.NOOP, task=read_task(stale))
