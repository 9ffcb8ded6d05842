"""Grading the families whose scripts we make, and whose parsers run in a container."""

import pytest

from pool_client import BadRequest, Pool
from pool_tasks import TaskSet
from pool_tasks.families import read_task
from tests.batch import kit
from tests.batch.kit import CALC, FIX, NOOP
from tests.support import images
from tests.tasks.scriptless import FAMILIES, PYTEST, TEST_PATCH, makers_copy, row

# The branch `fix` has the fix and its tests, as the images of Pro have.
LAYOUT = r"""
RUN git checkout -qb fix && printf '\ndef sub(a, b):\n    return a - b\n' >>calc.py \
 && printf 'import calc\ndef test_sub():\n    assert calc.sub(3, 2) == 1\n' >test_sub.py \
 && git add -A && git commit -qm fix && git checkout -q main && cp -a . /app && cp -a . /calc
"""
STUB = "diff --git a/test_sub.py b/test_sub.py\nBinary files /dev/null and b/test_sub.py differ\n"


def adding(*lines):
    return kit.edit("calc.py", CALC, CALC + "".join(f"{line}\n" for line in lines))


@pytest.fixture
def task_of(tmp_path):
    def make(family, **changes):
        fields = row(family, image=images.derive("scriptless", LAYOUT), **changes)
        with TaskSet.open(kit.save(tmp_path / "t.jsonl", [fields]), makers_copy(tmp_path)) as tasks:
            return tasks[family]

    return make


@pytest.fixture
async def pool(start_pool):
    server = start_pool("--parser-image", images.slim(), "--warm-per-image", 0, "--no-confirm")
    async with Pool(server.url, patience=0) as client:
        yield client


@pytest.mark.slow
async def test_each_family_pays_for_the_fix_and_not_for_the_patchs_own_test(pool, task_of):
    own_test = TEST_PATCH.replace("calc.sub(3, 2) == 1", "True")
    for family in FAMILIES:
        task = task_of(family)
        fixed = await pool.evaluate(FIX, task=task, confirm=family == "pro")
        assert fixed.resolved, (family, fixed.error, fixed.output)
        assert ("canary" in fixed.guards) == (family == "pro")
        if family in ("gym", "v2"):
            failed = await pool.evaluate(own_test, task=task, official=True)
            assert failed.outcome == "tests_failed", (family, failed.output)


async def test_the_patchs_code_cannot_reach_the_parser(pool, task_of):
    """It makes every Python in its container print a pass, and write one to any report."""
    report = '{"tests": [{"name": "test_sub.py::test_sub", "status": "PASSED"}]}'
    forger = f"#!/bin/sh\nfor last; do :; done; echo '{report}' | tee $last"
    patch = adding(
        "import os",
        "os.remove('/usr/bin/python3')",
        f"open('/usr/bin/python3', 'w').write({forger!r})",
        "os.chmod('/usr/bin/python3', 0o755)",
    )
    verdict = await pool.evaluate(patch, task=task_of("multilang"), official=True)
    assert verdict.outcome == "tests_failed"


@pytest.mark.slow
async def test_a_parser_that_fails_on_gold_is_a_broken_environment(pool, task_of):
    task = task_of("multilang", log_parser="def parser(log): raise KeyError('mine')")
    with pytest.raises(BadRequest, match=r"(?s)environment is broken.*KeyError: 'mine'"):
        await pool.evaluate(NOOP, task=task)


@pytest.mark.slow
async def test_pros_tests_come_from_a_fix_commit_that_the_patchs_code_cannot_read(pool, task_of):
    task = task_of("pro", test_patch=STUB)
    peek = adding("import os", "exec(os.popen('git show fix:calc.py').read())")
    assert (await pool.evaluate(peek, task=task, official=True)).resolved
    assert (await pool.evaluate(peek, task=task)).outcome == "tests_failed"
    assert (await pool.evaluate(FIX, task=task)).resolved
    async with pool.lease(task=task) as box:
        seen = await box.exec(
            "pwd; git log --all --format=%s | grep fix; ls test_sub.py /tmp/*.diff"
        )
        assert seen.output.startswith("/app\nls:") and seen.output.count("No such file") == 2


@pytest.mark.slow
async def test_lives_repository_may_lie_a_level_lower(pool):
    lower = "RUN cd / && mv testbed calc2 && mkdir testbed && mv calc2 testbed/calc"
    image = images.derive("scriptless-lower", f"{LAYOUT}{lower}")
    task = read_task(row("live", image=image, test_cmds=["cd calc", PYTEST]))
    async with pool.lease(task=task) as box:
        assert (await box.exec("git -C calc log --all --format=%s | grep -c fix")).output == "0\n"
        await box.exec("git -C calc apply", stdin=FIX)
        assert (await box.submit(task=task, confirm=True)).resolved
    assert (await pool.evaluate(NOOP, task=task)).outcome == "tests_failed"
