"""Evaluations whose container dies, or that meet another on their lease."""

import asyncio
from contextlib import closing, suppress

import docker
import pytest

from pool_client import BadRequest, ContainerLost, Outcome, Pool, PoolError, PoolFull
from tests.faults.kit import Census
from tests.grading.scripts import RIGHT, WRONG, marked
from tests.support import images
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually

# Runs until the test lets it go, then passes only if the tree holds the right patch.
HELD = """\
git diff --quiet && exit 1
echo run >>/tmp/runs
until [ -e /tmp/go ]; do sleep 0.05; done
grep 'b + a' calc.py
"""

# The kernel is told to take the container's first process, and then memory runs out.
DIES_OF_MEMORY = """\
echo 1000 >/proc/1/oom_score_adj
echo 0 >/proc/self/oom_score_adj
python3 -c 'b"x" * (1 << 30)'
"""


@pytest.fixture(scope="module")
def server():
    """One slot, so a second try that asked for another would wait for ever."""
    with PoolProcess("--max-containers-per-node", "1") as process:
        yield process


def in_container(server, container, *command):
    with closing(server.docker()) as client:
        return client.containers.get(container).exec_run(list(command)).exit_code == 0


async def running_script(server, other_than=()):
    """The container in which the held script has begun."""

    def look():
        containers = server.containers()
        assert len(containers) <= 1
        for container in set(containers) - set(other_than):
            with suppress(docker.errors.APIError):
                if in_container(server, container, "test", "-e", "/tmp/runs"):
                    return container
        return None

    return await eventually(lambda: asyncio.to_thread(look), what="the script to begin")


def let_go(server, container):
    """It asks for no status, since the container may be gone by then."""
    with closing(server.docker()) as client:
        client.api.exec_start(client.api.exec_create(container, ["touch", "/tmp/go"]), detach=True)


def destroy(server, container, how):
    with closing(server.docker()) as client:
        if how == "removed":
            client.api.remove_container(container, force=True)
        else:
            client.api.kill(container)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["removed", "killed"])
async def test_a_container_lost_under_evaluate_is_replaced_in_its_slot(server, box, how):
    grading = asyncio.create_task(box.evaluate(RIGHT, HELD))
    first = await running_script(server)
    destroy(server, first, how)
    let_go(server, await running_script(server, other_than=[first]))
    assert (await grading).resolved


@pytest.mark.parametrize("how", ["removed", "killed"])
@pytest.mark.slow
async def test_losing_container_after_container_from_outside_is_never_a_verdict(server, grade, how):
    grading, lost = asyncio.create_task(grade(RIGHT, HELD)), []
    while not grading.done():
        found = asyncio.create_task(running_script(server, other_than=lost))
        await asyncio.wait([found, grading], return_when=asyncio.FIRST_COMPLETED)
        if not found.done():
            found.cancel()
        elif len(lost) < 3:
            lost.append(found.result())
            destroy(server, lost[-1], how)
        else:
            let_go(server, found.result())
            await asyncio.wait([grading])
    assert len(lost) >= 2
    # The pool may give up with an error, or carry on to the true verdict.
    with suppress(PoolError):
        assert grading.result().resolved


@pytest.mark.slow
async def test_an_engine_restart_under_evaluate_gives_the_true_verdict(
    start_engine, start_pool, plain_image
):
    engine = start_engine(plain_image)
    server = start_pool("--max-containers-per-node", "1", engine=engine)
    async with Pool(server.url, patience=0) as pool:
        grading = asyncio.create_task(pool.evaluate(RIGHT, HELD, image=plain_image))
        first = await running_script(server)
        await asyncio.to_thread(engine.restart)
        let_go(server, await running_script(server, other_than=[first]))
        assert (await grading).resolved


@pytest.mark.parametrize(
    "script", [DIES_OF_MEMORY, "kill -9 -1; kill -9 $$"], ids=["memory", "its own processes"]
)
@pytest.mark.slow
async def test_dying_twice_from_inside_is_the_patchs_doing(server, grade, script):
    await eventually(lambda: not server.containers())
    with Census(server) as census:
        verdict = await grade(RIGHT, script, memory="128m")
        assert (verdict.resolved, verdict.outcome) == (False, Outcome.CRASHED), verdict
        await eventually(lambda: census.created >= 2 and not server.containers())
        assert census.created == 2


async def two_evaluations(server, box, second_patch):
    first = asyncio.create_task(box.evaluate(RIGHT, HELD))
    container = await running_script(server)
    second = asyncio.create_task(box.evaluate(second_patch, HELD))
    # Nothing shows that the second has arrived, so give it ample time to do harm.
    finished, _ = await asyncio.wait([first, second], timeout=2)
    assert not finished
    await box.heartbeat()
    assert in_container(server, container, "sh", "-c", "test $(wc -l </tmp/runs) = 1")
    let_go(server, container)
    if second_patch != RIGHT:
        let_go(server, await running_script(server, other_than=[container]))
    return await first, await second


async def test_an_identical_second_evaluate_joins_the_first(server, box):
    first, second = await two_evaluations(server, box, RIGHT)
    assert first.resolved
    assert second == first


@pytest.mark.slow
async def test_a_different_second_evaluate_waits_and_leaves_the_tree_alone(server, box):
    first, second = await two_evaluations(server, box, WRONG)
    assert (first.outcome, second.outcome) == (Outcome.RESOLVED, Outcome.TESTS_FAILED)


@pytest.mark.slow
async def test_tests_killed_for_memory_get_a_second_container(server, grade):
    before = server.metrics()["swe_pool_regrades_total"]
    verdict = await grade(RIGHT, marked("tail /dev/zero"), memory="64m")
    assert (verdict.outcome, "memory" in verdict.error) == (Outcome.CRASHED, True)
    assert server.metrics()["swe_pool_regrades_total"] == before + 1


@pytest.mark.slow
async def test_a_submission_that_fails_never_leaves_an_empty_diff_behind(pool, plain_image):
    async with pool.lease(plain_image) as box:
        submission = {"lease_id": box.lease_id, "patch": RIGHT, "eval_script": "true"}
        with pytest.raises(BadRequest, match="/nope"):
            await pool.request("POST", "/evaluate", {**submission, "cwd": "/nope", "release": True})
        with pytest.raises(ContainerLost):
            await box.diff()
        assert (await box.evaluate(RIGHT, "grep 'b + a' calc.py")).resolved


@pytest.mark.slow
async def test_a_diff_without_its_repository_needs_no_second_slot(pool, plain_image):
    async with pool.lease(plain_image) as box:
        await box.exec("rm -rf .git test_calc.py; echo '# edit' >>calc.py")
        script = "grep edit calc.py && grep add calc.py && ! ls test_calc.py"
        verdict = await box.submit(script, protect_tests=False)
    assert verdict.resolved


@pytest.mark.slow
async def test_an_image_with_its_repository_elsewhere_and_ignored_products(pool):
    recipe = "RUN mv /testbed /app && mkdir /app/build && touch /app/build/ext.so && mkdir /testbed"
    async with pool.lease(images.derive("tree-elsewhere", recipe)) as box:
        await box.exec("git clean -fdx; echo '# edit' >>calc.py", cwd="/app")
        patch = await box.diff(cwd="/app")
        assert (
            await box.evaluate(patch, "ls build/ext.so && grep edit calc.py", cwd="/app")
        ).resolved


async def test_a_draining_pool_still_grades(pool, grade, plain_image):
    await pool.drain()
    try:
        with pytest.raises(PoolFull, match="draining"):
            await pool.request("POST", "/allocate", {"image": plain_image, "wait": 0})
        assert (await grade(RIGHT, "true")).resolved
    finally:
        await pool.drain(False)
