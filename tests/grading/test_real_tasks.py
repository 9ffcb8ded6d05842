"""Real SWE-bench tasks get the official harness's verdicts."""

import asyncio
import json
import runpy
import sys

import pytest

from pool_client import GradedBy
from tests.support.building import locked, run
from tests.support.pools import PoolProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="module")
def tasks(shared, conda_image):
    folder = shared / "tasks"
    with locked("real-tasks"):
        run(sys.executable, folder / "build.py", folder / "tasks.jsonl")
    return {row["instance_id"]: row for row in rows(folder / "tasks.jsonl")}


async def each(function, items):
    at_once = asyncio.Semaphore(2)

    async def one(item):
        async with at_once:
            return await function(item)

    return await asyncio.gather(*map(one, items))


@pytest.mark.long
async def test_an_unchanged_client_gets_every_verdict_right(shared, tasks):
    predictions = rows(shared / "tasks" / "predictions.jsonl")
    assert len(predictions) == 30
    client_class = runpy.run_path(str(shared / "clients" / "swe_env_client.py"))["SweEnvClient"]

    async def is_wrong(prediction):
        task = tasks[prediction["instance_id"]]
        lease = (await client.allocate(task["image"], f"{task['instance_id']}__eval"))["lease_id"]
        reply = await client.evaluate(lease, prediction["model_patch"], task["eval_script"])
        await client.close(lease)
        assert reply["graded_by"] == GradedBy.TESTS
        assert reply["outcome"] in {"resolved", "tests_failed"}, reply
        if reply["resolved"] != prediction["expected_resolved"]:
            return task["instance_id"], prediction["model_name_or_path"], reply["output"][-500:]
        return None

    with PoolProcess("--tasks", shared / "tasks" / "tasks.jsonl") as server:
        client = client_class(server.url)
        client.default_max_retries = client.evaluate_max_retries = 1
        assert [wrong for wrong in await each(is_wrong, predictions) if wrong] == []


async def test_an_episode_that_makes_the_gold_edit_resolves_by_the_requests_lists(pool, tasks):
    async def episode(task):
        async with pool.lease(task["image"]) as box:
            assert await box.diff() == ""
            assert (await box.exec("git apply", stdin=task["patch"])).returncode == 0
            lists = {key: task[key] for key in ("FAIL_TO_PASS", "PASS_TO_PASS", "log_parser")}
            return (await box.submit(task["eval_script"], **lists)).outcome

    one_an_image = {task["image"]: task for task in tasks.values()}.values()
    assert await each(episode, one_an_image) == ["resolved"] * 4
