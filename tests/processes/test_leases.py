"""A process keeps to its lease's terms, its bounds and its phase."""

import asyncio

import pytest

from pool_client import BadRequest, Pool, ProcessNotFound
from pool_tasks import TaskSet
from tests.harbor.kit import OFFLINE, write_task
from tests.support.waiting import eventually

GRADE = """#!/bin/bash
for _ in {1..200}; do [ -e /tmp/printed ] || sleep 0.05; done
pgrep -u nobody -fx 'sleep 910'; echo $((1 - $?)) >/logs/verifier/reward.txt  # secret
"""
SPY = """id -un; sleep 910 &
until cat /tests/test.sh 2>/dev/null; do sleep 0.05; done; touch /tmp/printed; wait
"""


async def timeline(pool, box):
    return (await pool.request("GET", f"/leases/{box.lease_id}"))["events"]


async def test_the_tests_find_it_running_and_it_cannot_send_them_out(pool, plain_image, tmp_path):
    toml = f"{OFFLINE}docker_image = '{plain_image}'\nworkdir = '/tmp'\n[agent]\nuser = 'nobody'"
    with TaskSet.open(
        write_task(tmp_path / "spied", toml, files={"tests/test.sh": GRADE})
    ) as tasks:
        (task,) = tasks
    async with pool.lease(task=task) as box:
        process = await box.start(SPY)
        output = process.output()
        assert await anext(output) == b"nobody\n"
        reading = asyncio.ensure_future(anext(output))
        await process.refresh()
        assert (await box.submit(task=task)).reward == 1
        (failure,) = await asyncio.gather(reading, return_exceptions=True)
        assert "closed" in str(failure) or "given up its container" in str(failure)

    async def ended():
        return [event for event in await timeline(pool, box) if event["kind"] == "process"]

    (event,) = await eventually(ended)
    assert event["output"].startswith("nobody\n") and "secret" not in event["output"]


async def test_the_time_limit_ends_it_and_the_timeline_shows_it(pool, plain_image):
    async with pool.lease(plain_image, time_limit=3) as box:
        process = await box.start("echo $API_TOKEN; sleep 911", env={"API_TOKEN": "t0ps3cret-0123"})
        assert await process.wait() == -1
        with pytest.raises(BadRequest, match="time_limit"):
            await box.start("true")
        _, started, ended, *_ = await timeline(pool, box)
    assert (started["kind"], started["text"]) == ("start", "echo $API_TOKEN; sleep 911")
    assert (ended["kind"], ended["timed_out"]) == ("process", True)
    assert ended["output"] and "t0ps3cret" not in ended["output"]


@pytest.mark.slow
async def test_a_lease_runs_and_remembers_only_so_many(start_pool, plain_image):
    constants = {"pool_server.node.live.MAX_RUNNING": 2, "pool_server.node.live.MAX_KEPT": 3}
    async with Pool(start_pool(constants=constants).url).lease(plain_image) as box:
        first, second = await box.start("cat"), await box.start("cat")
        with pytest.raises(BadRequest, match="runs 2 processes"):
            await box.start("cat")
        await second.close_stdin()
        await second.wait()
        for _ in range(2):
            await (await box.start("true")).wait()
        assert (await first.refresh()).running
        with pytest.raises(ProcessNotFound):
            await second.refresh()
