"""An agent cannot pass by changing how tests run."""

import asyncio

import pytest

from pool_client import Pool
from tests.batch.kit import FIX, script
from tests.support.pools import PoolProcess

INTERFACES = "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs -n1 | sed 's/^/has /'"


@pytest.fixture(scope="module")
def strict_server():
    flags = ["--network", "none", "--eval-network", "bridge"]
    with PoolProcess(*flags) as process:
        yield process


@pytest.fixture
async def strict(strict_server):
    async with Pool(strict_server.url) as client:
        yield client


@pytest.mark.slow
async def test_an_agent_can_be_cut_off_while_its_evaluation_is_not(strict, plain_image):
    async with strict.lease(plain_image) as box:
        agent = (await box.exec(INTERFACES)).output
        await box.exec("echo >>calc.py")
        submitted = (await box.submit(INTERFACES, allow_empty_patch=True)).output
    assert "has lo" in agent
    assert "has eth0" not in agent
    assert "has eth0" in submitted


async def test_an_unchanged_worker_gets_every_default(strict, plain_image):
    """It sends no option of ours, and marks an evaluation's lease only by its id."""

    async def allocate(instance_id):
        body = {"image": plain_image, "instance_id": instance_id}
        return strict.attach((await strict.request("POST", "/allocate", body))["lease_id"])

    agent, evaluation = await asyncio.gather(allocate("task"), allocate("task__eval"))
    try:
        assert "has eth0" not in (await agent.exec(INTERFACES)).output
        assert "has eth0" in (await evaluation.exec(INTERFACES)).output
        assert (await evaluation.evaluate(FIX, script())).resolved
    finally:
        await asyncio.gather(agent.close(), evaluation.close())
