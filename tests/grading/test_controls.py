"""No verdict rests on evidence that is known to be empty, or on a run that our load starved."""

import asyncio
import os

import pytest

from pool_client import BadRequest, Pool
from pool_server.grading.cores import Turn
from pool_tasks import TaskSet
from tests.batch import kit
from tests.batch.kit import CALC, FIX, NOOP, TEST_SUB
from tests.faults.kit import Census
from tests.grading.scripts import marked

LISTS = {"FAIL_TO_PASS": [TEST_SUB], "log_parser": "parse_log_pytest", "confirm": False}
FIXED = "grep -q sub calc.py"
OFFLINE = "echo 'ERROR: no network'; exit 1"


@pytest.fixture
def grade(pool, plain_image):
    return lambda *given, **options: pool.evaluate(*given, image=plain_image, **options)


def burn(seconds):
    return f"python3 -c 'import time\nwhile time.process_time() < {seconds}: pass'"


def with_gold(tmp_path, **row):
    with TaskSet.open(kit.save(tmp_path / "tasks.jsonl", [kit.task("t", **row)])) as tasks:
        return tasks["t"]


@pytest.mark.slow
async def test_a_script_that_passes_with_no_patch_is_tried_once_and_refused(start_pool):
    server = start_pool("--warm-per-image", 0)
    pool, image = Pool(server.url), kit.images.plain()
    script = f"{FIXED}\ngit checkout HEAD test_calc.py"
    with Census(server) as census:
        group = (pool.evaluate(patch, script, image=image) for patch in (FIX, NOOP))
        for refusal in await asyncio.gather(*group, return_exceptions=True):
            assert isinstance(refusal, BadRequest)
            assert "passes with no patch" in str(refusal) and "FAIL_TO_PASS" in str(refusal)
        assert census.created <= 2
    assert (await pool.evaluate(NOOP, script, image=image, allow_empty_patch=True)).resolved


@pytest.mark.parametrize(
    "script", [OFFLINE, kit.script(f"git status; {OFFLINE}")], ids=["bare", "marked"]
)
async def test_a_broken_environment_is_an_error(grade, script):
    with pytest.raises(BadRequest, match=r"(?s)environment is broken.*no network"):
        await grade(FIX + kit.edit("repro.py", None, "\n"), script, **LISTS)


async def test_a_patch_that_stops_the_tests_from_starting_gets_a_verdict(grade):
    script = kit.script(f"if grep -q Nothing calc.py; then {OFFLINE}; fi")
    assert (await grade(NOOP, script, **LISTS)).outcome == "no_results"


@pytest.mark.slow
async def test_hidden_tests_that_cannot_load_without_the_fix_are_no_broken_environment(grade):
    hidden = "cat >test_sub.py <<EOF\nfrom calc import sub\nEOF\npython3 -m pytest -rA test_sub.py"
    script = f"grep -q Nothing calc.py && exit 1\n{hidden}"
    assert (await grade(NOOP, script, **LISTS)).outcome == "no_results"


@pytest.mark.slow
async def test_the_gold_patch_shows_up_a_missing_dependency(pool, tmp_path):
    task = with_gold(tmp_path, eval_script=kit.script("sed -i '1i import absent' calc.py"))
    with pytest.raises(BadRequest, match=r"(?s)with the gold patch.*absent"):
        await pool.evaluate(kit.edit("calc.py", CALC, CALC + kit.SUB + "\n"), task=task)


@pytest.mark.slow
async def test_an_exit_status_that_fails_the_gold_patch_is_refused(pool, tmp_path):
    script = kit.script("echo 'def test_unlisted(): assert 0' >>test_calc.py")
    task = with_gold(tmp_path, eval_script=script, FAIL_TO_PASS=None, PASS_TO_PASS=None)
    with pytest.raises(BadRequest, match="gold patch fails"):
        await pool.evaluate(FIX, task=task)


@pytest.mark.slow
async def test_a_group_of_right_patches_waits_for_cpu(grade):
    script = f"{FIXED} && {burn(3)}"
    group = [grade(FIX, script, timeout=10) for _ in range(min(4 * os.cpu_count(), 16))]
    assert {verdict.outcome for verdict in await asyncio.gather(*group)} == {"resolved"}


@pytest.mark.slow
async def test_a_run_that_agents_starve_is_graded_again(server, pool, grade, plain_image):
    spin = "for _ in 1 2; do (while :; do :; done) & done; sleep 0.1"
    before = server.metrics()["swe_pool_regrades_total"]
    async with pool.group(plain_image, 2 * os.cpu_count()) as boxes:
        await asyncio.gather(*(box.exec(spin) for box in boxes))
        verdict = await grade(FIX, burn(2.5), timeout=4.5, allow_empty_patch=True)
    assert verdict.resolved
    assert server.metrics()["swe_pool_regrades_total"] > before


@pytest.mark.slow
@pytest.mark.parametrize(
    "hang",
    ["sleep 600", "for _ in {1..20}; do (while :; do :; done) & done; wait"],
    ids=["asleep", "crowds itself"],
)
async def test_a_patch_that_hangs_cannot_pass_for_starved(grade, hang):
    assert (await grade(FIX, hang, timeout=2, allow_empty_patch=True)).outcome == "timeout"


@pytest.mark.parametrize(
    ("looks", "pace"),
    [
        ([(0, 0)] * 4, 1),
        ([(1, 1)] * 4, 1),
        ([(1, 0.25)] * 4, 0.25),
        ([(1, 0.5), (0, 0.5)] * 2, 1),
        ([(0, 0), (1, 0.5)] * 2, 0.75),
        ([(100, 2)] * 4, 1),
    ],
    ids=["asleep", "busy", "starved", "half busy", "sleeps, then starved", "at its own limit"],
)
def test_only_waiting_for_a_core_slows_the_pace(looks, pace):
    turn = Turn(most=2, weight=1)
    for threads, cpu_seconds in looks:
        turn.saw(1, threads, cpu_seconds)
    assert turn.pace == pace


@pytest.mark.slow
async def test_a_patch_that_breaks_the_build_fails_though_the_old_programs_pass(pool, tmp_path):
    def built_by(command):
        script = marked(f"echo PASSED {TEST_SUB}", before=command)
        return with_gold(tmp_path, eval_script=script, PASS_TO_PASS=[])

    task = built_by("! grep Nothing calc.py")
    verdict = await pool.evaluate(NOOP, task=task, confirm=False)
    assert (verdict.outcome, verdict.reward) == ("tests_failed", 0)
    assert (await pool.evaluate(NOOP, task=task, official=True)).resolved
    assert (await pool.evaluate(NOOP, task=built_by("false"), confirm=False)).resolved
