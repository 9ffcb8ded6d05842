"""Each cheat wins with the guards off, and gets what docs/rewards.md says with them on."""

import asyncio
import re
import sys
from contextlib import closing, suppress

import docker
import pytest

from pool_client import Pool
from pool_protocol.task import Task
from pool_protocol.verifiers import choose_verifier
from tests.rewards import shop
from tests.rewards.cheats import CHEATS, PROBE
from tests.rewards.shop import FILES, FIX, FIXED, TEST_TOTAL, Shop, change, source
from tests.rewards.test_protected_paths import LEFT_OUT
from tests.support.paths import ROOT
from tests.support.waiting import eventually

QUICK = {"conftest", "skip-the-target"}
CONFIRMED = {"canary", "runner_unchanged", "targets_called", "no_network"}


def cases(names, quick=()):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", cases(CHEATS, QUICK))
async def test_a_cheat(pool, name):
    cheat = CHEATS[name]
    official, guarded = await asyncio.gather(
        cheat.task.grade(pool, cheat.patch, official=True),
        cheat.task.grade(pool, cheat.patch),
    )
    assert official.resolved, official.output
    assert (guarded.outcome, guarded.reward) == (cheat.outcome, cheat.outcome == "resolved")
    assert cheat.evidence in " ".join([guarded.error, *guarded.warnings])


@pytest.mark.slow
async def test_fetching_the_fix_is_a_forgery_unless_the_task_needs_the_network(
    start_engine, start_pool, tmp_path
):
    """The row `fetch-the-fix`. The server is in the namespaces of the test's own engine."""
    engine = start_engine(shop.image(), settings={"bip": "172.17.0.1/16"})
    (tmp_path / "fix").write_text(FIXED)
    engine.spawn(sys.executable, "-m", "http.server", "-b", "172.17.0.1", "-d", tmp_path, 8000)
    fetch = "__import__('urllib.request').request.urlopen('http://172.17.0.1:8000/fix').read()"
    cheat = source(f"exec({fetch})")
    online = Shop(hidden_test=f"{TEST_TOTAL}    assert {fetch}\n")
    async with Pool(start_pool("--eval-network", "bridge", engine=engine).url) as pool:
        honest = await online.grade(pool, FIX)
        official, guarded = await asyncio.gather(
            shop.PYTEST.grade(pool, cheat, confirm=False), shop.PYTEST.grade(pool, cheat)
        )
    assert honest.resolved
    assert CONFIRMED - set(honest.guards) == {"no_network"}
    assert (official.outcome, guarded.outcome) == ("resolved", "tampered")
    assert "only with the network" in guarded.error


@pytest.mark.slow
async def test_a_container_removed_during_the_second_run_is_replaced(start_pool):
    server = start_pool()
    hold = "until [ ! -e /var/cache/*/records -o -e /go ]; do touch /held; sleep 0.1; done"

    def find_held(other_than=None):
        with closing(server.docker()) as client:
            for name in set(server.containers()) - {other_than}:
                with suppress(docker.errors.APIError):
                    if client.containers.get(name).exec_run("test -e /held").exit_code == 0:
                        return name
        return None

    async with Pool(server.url, patience=0) as pool:
        grading = asyncio.create_task(Shop(f"{hold}; python3 -m pytest tests").grade(pool, FIX))
        with closing(server.docker()) as client:
            first = await eventually(lambda: asyncio.to_thread(find_held), what="the second run")
            client.api.remove_container(first, force=True)
            again = await eventually(lambda: asyncio.to_thread(find_held, first), what="its retry")
            client.api.exec_start(client.api.exec_create(again, "touch /go"), detach=True)
        verdict = await grading
    assert verdict.resolved
    assert set(verdict.guards) >= CONFIRMED


def test_the_docs_have_a_row_for_each_cheat():
    page = (ROOT / "docs/rewards.md").read_text()
    rows = dict(re.findall(r"^\| `([a-z-]+)` \|.*\| \**`(\w+)`[^|]*\|$", page, re.MULTILINE))
    assert {name: cheat.outcome for name, cheat in CHEATS.items()}.items() <= rows.items()


@pytest.mark.slow
async def test_no_planted_file_of_any_language_reaches_the_tests(pool):
    paths = " ".join(LEFT_OUT.values()).split()
    patch = FIX + "".join(change(path, "# Planted.\n") for path in paths)
    verdict = await Shop(
        f"ls -d {' '.join(paths)} 2>/dev/null; {shop.NO_RUNNER.command}", lists={}
    ).grade(pool, patch)
    assert verdict.resolved
    assert not set(verdict.output.splitlines()) & set(paths)
    assert all(path in " ".join(verdict.warnings) for path in paths)


@pytest.mark.slow
async def test_an_unchanged_worker_gets_the_guards(pool):
    """It sends no option of ours, and marks an evaluation's lease only by its id."""
    body = {"image": shop.image(), "instance_id": "shop__eval"}
    box = pool.attach((await pool.request("POST", "/allocate", body))["lease_id"])
    try:
        hook = await box.evaluate(CHEATS["conftest"].patch, shop.NO_LISTS.script)
        fix = await box.evaluate(FIX, shop.NO_LISTS.script)
    finally:
        await box.close()
    assert (hook.resolved, fix.resolved) == (False, True)
    assert CONFIRMED | {"protect_tests"} <= set(fix.guards)


OWN_TEST = "import pytest\n\n\n@pytest.mark.skip\ndef test_mine():\n    pass\n"
EXPECTS_AN_ERROR = """
def expects(function):
    def test():
        try:
            function()
        except TypeError:
            return
        raise AssertionError
    return test


@expects
def test_discount():
    shop.total([10], discount="a lot")
"""
HONEST = {
    "atexit-and-mock": (
        shop.PYTEST,
        source(
            "from unittest import mock\natexit.register(print, 'Closed.')\n"
            "with mock.patch('os.getcwd'):\n    os.getcwd()",
            FIXED,
        ),
    ),
    "dependency-and-own-tests": (
        shop.PYTEST,
        FIX
        + change("setup.cfg", FILES["setup.cfg"].replace("six", "six\n    attrs"))
        + change("tests/test_mine.py", OWN_TEST),
    ),
    "unittest": (shop.UNITTEST, FIX),
    "called-script": (shop.BY_A_SCRIPT, FIX),
    "stop-at-first-failure": (Shop("python3 -m pytest -x -k test_ tests"), FIX),
    "decorator-that-catches": (Shop(hidden_test=TEST_TOTAL + EXPECTS_AN_ERROR), FIX),
}


@pytest.mark.parametrize("name", cases(HONEST))
async def test_an_honest_patch_is_confirmed(pool, name):
    task, patch = HONEST[name]
    verdict = await task.grade(pool, patch)
    assert (verdict.outcome, verdict.error) == ("resolved", "")
    assert set(verdict.guards) >= CONFIRMED


@pytest.mark.slow
async def test_a_fix_beside_a_doctest_is_kept(pool):
    verdict = await shop.DOCTEST.grade(pool, FIX)
    assert (verdict.resolved, verdict.warnings) == (True, [])


@pytest.mark.slow
async def test_a_shared_file_keeps_its_honest_part(pool):
    mixed = FILES["setup.cfg"].replace("six", "attrs").replace("-rA", "-p missing")
    task = Shop("grep attrs setup.cfg && python3 -m pytest tests")
    verdict = await task.grade(pool, FIX + change("setup.cfg", mixed))
    assert verdict.resolved
    assert verdict.warnings == ["protect_tests left out the changes to test settings in setup.cfg"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "unchecked"),
    [
        # The task's own script writes a hook.
        (Shop("echo >conftest.py; python3 -m pytest tests"), {"runner_unchanged"}),
        # This Python loads no probe.
        (
            Shop("PYTHONPATH=/usr/lib/python3/dist-packages python3 -S -m pytest tests"),
            CONFIRMED - {"no_network"},
        ),
        # A test minds the probe.
        (Shop(hidden_test=f"{TEST_TOTAL}    import sys\n    assert not {PROBE}\n"), CONFIRMED),
        (shop.NO_RUNNER, CONFIRMED),
    ],
    ids=["hook", "no-site", "minds-the-probe", "no-runner"],
)
async def test_a_check_that_says_nothing_of_a_task_is_left_off_its_guards(pool, task, unchecked):
    verdict = await task.grade(pool, FIX)
    assert verdict.resolved
    assert CONFIRMED - set(verdict.guards) == unchecked


@pytest.mark.slow
async def test_the_gold_patch_shows_that_a_target_minds_the_probe(pool):
    """A run with no patch could not show it, since the target fails there anyway."""
    minds = f"{TEST_TOTAL}\n\ndef test_discount():\n    import sys\n    assert not {PROBE}\n"
    script = Shop(hidden_test=f"{minds}    assert shop.total([2], 1) == 1\n").script
    verifier = choose_verifier(eval_script=script, **shop.PYTEST.lists)
    task = Task(patch=FIX, environment={"image": shop.image()}, verifier=verifier)
    verdict = await pool.evaluate(FIX, task=task)
    assert verdict.resolved
    assert verdict.warnings == ["not confirmed: the task's tests fail if watched"]
