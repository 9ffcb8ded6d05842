"""Each field of an evaluation is obeyed or refused, and none weakens its task."""

import asyncio

import pytest

from pool_client import BadRequest, Pool
from tests.batch import kit
from tests.batch.kit import BREAKS, FIX, NOOP, TEST_ADD, TEST_SUB
from tests.support import images
from tests.support.pools import PoolProcess

FIXED = "grep -q sub calc.py"
LIMITS = "cd /sys/fs/cgroup; cat memory.max cpu.max memory/*y.limit_in_bytes cpu/*quota_us"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    rows = [
        kit.task("calc"),
        kit.task("no-targets", FAIL_TO_PASS=[]),
        kit.task("bare", eval_script=None),
        kit.task("art", eval_script=None, image_assets={"test_patch": [{"path": "a.png"}]}),
    ]
    with PoolProcess("--tasks", kit.save(tmp_path_factory.mktemp("t") / "t.jsonl", rows)) as found:
        yield found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patch", "lists", "failed"),
    [
        (NOOP, {"PASS_TO_PASS": [TEST_ADD], "fail_to_pass": [TEST_SUB]}, [TEST_SUB]),
        (BREAKS, {"FAIL_TO_PASS": [TEST_SUB]}, [TEST_ADD]),
    ],
    ids=["no targets", "only targets"],
)
async def test_partial_lists_leave_the_tasks_lists_standing(pool, patch, lists, failed):
    body = {"instance_id": "calc", "patch": patch, **lists}
    reply = await pool.request("POST", "/evaluate", body)
    assert [test for each in reply["tests"].values() for test in each["failure"]] == failed
    assert not reply["resolved"]


@pytest.mark.parametrize(
    "fields",
    [
        {"PASS_TO_PASS": [TEST_ADD]},
        {"PASS_TO_PASS": [TEST_ADD], "FAIL_TO_PASS": []},
        {"instance_id": "no-targets"},
        {"log_parser": "parse_log_pytest"},
        {"log_parser": "parse_log_pytest", "FAIL_TO_PASS": [], "PASS_TO_PASS": []},
    ],
    ids=str,
)
async def test_with_no_targets_there_is_no_verdict_by_lists(grade, fields):
    with pytest.raises(BadRequest, match="FAIL_TO_PASS"):
        await grade(NOOP, kit.script(), **fields)


@pytest.mark.slow
async def test_a_callers_script_makes_up_only_for_a_missing_script(pool):
    verdict = await pool.evaluate(NOOP, kit.script(), instance_id="bare")
    assert verdict.tests.FAIL_TO_PASS.failure == [TEST_SUB]
    with pytest.raises(BadRequest, match="image_assets"):
        await pool.evaluate(FIX, kit.script(), instance_id="art")


async def test_an_unknown_task_is_named(pool):
    with pytest.raises(BadRequest, match="unknown task nothing"):
        await pool.evaluate(FIX, instance_id="nothing")
    with pytest.raises(BadRequest, match="unknown task nothing"):
        await pool.request("POST", "/allocate", {"instance_id": "nothing"})


@pytest.mark.slow
@pytest.mark.parametrize("release", [True, False], ids=["submit", "evaluate"])
async def test_an_evaluation_on_a_lease_gets_the_container_that_it_asks_for(box, pool, release):
    script = f"ls /sys/class/net; ({LIMITS}) 2>/dev/null; false"
    asked = {"lease_id": box.lease_id, "patch": FIX, "eval_script": script, "release": release}
    with pytest.raises(BadRequest, match="network"):
        await pool.request("POST", "/evaluate", asked | {"network": "elsewhere"})
    limits = {"network": "none", "memory": "200m", "cpus": 0.5}
    seen = (await pool.request("POST", "/evaluate", asked | limits))["output"].split()
    assert {"lo", str(200 << 20), "50000"} <= set(seen)
    assert "eth0" not in seen


@pytest.mark.slow
async def test_a_submission_gets_the_setup_that_it_asks_for_in_place_of_the_leases(pool):
    async with pool.lease(images.slim(), setup="touch /of-the-lease") as box:
        await box.exec("echo >>calc.py")
        verdict = await box.submit("ls /of-*; false", setup="touch /of-the-evaluation")
    assert verdict.output == "/of-the-evaluation\n"


@pytest.mark.slow
async def test_a_lease_of_another_image_is_graded_on_its_tasks_image(pool):
    fixed = images.derive("already-fixed", "RUN echo 'sub = lambda a, b: a - b' >>/testbed/calc.py")
    async with pool.lease(fixed, instance_id="calc") as box:
        await box.write_file("notes", "Any edit.")
        assert (await box.submit()).tests.FAIL_TO_PASS.failure == [TEST_SUB]


async def test_a_tasks_id_is_enough_to_lease_and_submit(pool):
    async with pool.lease(instance_id="calc") as box:
        await box.exec("git apply", stdin=FIX)
        verdict = await box.submit()
    assert (verdict.outcome, verdict.reward, verdict.graded_by) == ("resolved", 1.0, "tests")


async def test_a_drain_of_a_node_that_is_not_there_drains_nothing(pool):
    with pytest.raises(BadRequest, match="node"):
        await pool.request("POST", "/drain", {"node": "http://elsewhere:18090"})
    assert not (await pool.status()).nodes[0].draining


@pytest.mark.slow
@pytest.mark.parametrize("release", [True, False], ids=["submit", "evaluate"])
async def test_no_late_call_reaches_the_grading_container(box, pool, release):
    gate = kit.Gate()
    script = f"{FIXED} && echo secret >/hidden && {{ {gate.line}; }} && test ! -e /late"
    asked = {"lease_id": box.lease_id, "patch": FIX, "eval_script": script, "release": release}
    grading = asyncio.create_task(pool.request("POST", "/evaluate", asked | {"confirm": False}))
    container = await asyncio.to_thread(gate.arrival)
    late = await asyncio.gather(
        box.exec("touch /late"),
        box.write_file("/late", ""),
        box.read_file("/hidden"),
        box.diff(),
        pool.request("POST", "/fork", {"lease_id": box.lease_id}),
        return_exceptions=True,
    )
    gate.open(container)
    assert [type(each) for each in late] == [BadRequest] * 5
    assert (await grading)["resolved"]
    if not release:
        assert (await box.exec(f"test -e /hidden || {FIXED}")).returncode == 1


async def test_a_used_lease_is_graded_in_a_fresh_container_and_keeps_its_own(box):
    await box.exec("touch /mine; echo '# Mine.' >>calc.py; sleep 600 &")
    verdict = await box.evaluate(FIX, "ls /mine; pgrep sleep; grep -c sub calc.py; false")
    assert verdict.output.splitlines()[1:] == ["1"]
    assert (
        await box.exec(f"ls /mine && pgrep sleep && grep Mine calc.py && ! {FIXED}")
    ).returncode == 0


async def test_an_evaluations_lease_is_graded_as_narrowed_and_keeps_its_files(pool, plain_image):
    async with pool.lease(plain_image, instance_id="any__eval") as box:
        await box.narrow([], network="none")
        await box.write_file("/mine", "Work.")
        verdict = await box.evaluate("", "ls /sys/class/net", allow_empty_patch=True)
        assert "eth0" not in verdict.output.split()
        assert await box.read_file("/mine") == b"Work."


@pytest.mark.slow
async def test_a_submission_that_fails_keeps_its_diff_whatever_is_called_meanwhile(pool):
    gate = kit.Gate()
    async with pool.lease(images.slim()) as box:
        await box.exec("git apply", stdin=FIX)
        refused = asyncio.create_task(box.submit("true", setup=gate.line))
        building = await asyncio.to_thread(gate.arrival)
        await box.exec("true")
        gate.open(building)
        with pytest.raises(BadRequest, match="passes with no patch"):
            await refused
        assert (await box.submit(FIXED)).resolved


@pytest.mark.slow
async def test_on_a_full_pool_a_used_lease_lends_its_slot_and_keeps_its_files(start_pool):
    pool = Pool(start_pool("--max-containers-per-node", 1).url, patience=0)
    async with pool.lease(images.slim()) as box:
        await box.exec("touch /mine; echo '# Mine.' >>calc.py")
        before = await box.diff()
        verdict = await box.evaluate(FIX, "ls /mine; false", wait=0)
        assert "No such file" in verdict.output
        assert "lost its processes" in " ".join(verdict.warnings)
        assert (await box.exec("ls /mine")).returncode == 0
        assert await box.diff() == before


async def test_a_verifier_of_the_state_grades_the_agents_own_container(pool, plain_image):
    verifier = {
        "kind": "reward_file",
        "eval_script": "bash /tests/check.sh",
        "files": {"/tests/check.sh": "pgrep sleep && cat /answer >/logs/reward"},
        "reward_file": "/logs/reward",
    }
    asked = {"task": {"environment": {"image": plain_image}, "verifier": verifier}, "patch": None}
    with pytest.raises(BadRequest, match="lease_id"):
        await pool.request("POST", "/evaluate", asked)
    async with pool.lease(plain_image) as box:
        await box.exec("mkdir /logs; echo 1 >/logs/reward; echo 0.5 >/answer; sleep 600 &")
        asked |= {"lease_id": box.lease_id, "release": True}
        with pytest.raises(BadRequest, match="network: cannot be obeyed"):
            await pool.request("POST", "/evaluate", asked | {"network": "none"})
        with pytest.raises(BadRequest, match="version: leave it out"):
            await pool.request("POST", "/evaluate", asked | {"version": "1"})
        reply = await pool.request("POST", "/evaluate", asked)
    assert (reply["reward"], reply["resolved"], reply["graded_by"]) == (0.5, False, "reward_file")
