"""More demand than slots."""

import asyncio

import pytest

from pool_client import Pool
from tests.batch.kit import Gate
from tests.faults.kit import Api, Census, hang_up, remove_behind_its_back
from tests.grading.scripts import RIGHT
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually

SLOTS = 2


@pytest.fixture(scope="module")
def small():
    with PoolProcess("--max-containers-per-node", SLOTS, "--max-queue", 3) as server:
        yield server


@pytest.fixture
async def api(small):
    """After each test the pool must come back to empty, and never have passed its cap."""
    api = Api(small.url)
    with Census(small) as census:
        yield api
        await api.ok("/close", run="held")
        await api.reaches(active_containers=0, waiting=0, leases=0)
    assert small.containers() == []
    assert 0 < census.most <= SLOTS


@pytest.fixture
def ask(plain_image):
    return {"image": plain_image, "run": "held"}


@pytest.fixture
async def holders(api, ask):
    return (await api.ok("/allocate_group", **ask, count=SLOTS))["leases"]


@pytest.mark.slow
async def test_the_queue_is_served_in_order_with_evaluations_first(api, ask, holders):
    waiting = {}
    for name in ("first", "second", "third__eval", "fourth", "fifth__eval"):
        waiting[api.begin("/allocate", **ask, instance_id=name)] = name
        await api.reaches(waiting=len(waiting))
    assert "queue" in (await api.post("/allocate", **ask))["error"]  # Three rollouts wait.
    await api.ok("/heartbeat", lease_id=holders[1]["lease_id"])
    assert (await api.send("GET", "/healthz")).status_code == 200
    order, holder = [], holders[0]
    while waiting:
        await api.ok("/close", lease_id=holder["lease_id"])
        (served,), _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        order.append(waiting.pop(served))
        holder = served.result()
    assert order == ["third__eval", "fifth__eval", "first", "second", "fourth"]


async def test_pool_full_comes_after_the_wait_and_is_not_stored(api, ask, holders):
    began = asyncio.get_running_loop().time()
    headers = {"Idempotency-Key": "full"}
    refused = await api.send("POST", "/allocate", json=ask | {"wait": 0.5}, headers=headers)
    assert asyncio.get_running_loop().time() - began >= 0.5
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert refused.json()["code"] == "pool_full" and refused.json()["retryable"]
    await api.ok("/close", lease_id=holders[0]["lease_id"])
    await api.ok("/allocate", "full", **ask, wait=0)  # It waits for a removal that has begun.


@pytest.mark.slow
async def test_a_request_for_several_gets_all_or_nothing(api, ask):
    parent = await api.lease(**ask)
    assert await api.code("/allocate_group", **ask, count=2, wait=0.1) == "pool_full"
    assert await api.code("/fork", lease_id=parent, count=2, wait=0.1) == "pool_full"
    assert "never fit" in (await api.post("/allocate_group", **ask, count=SLOTS + 1))["error"]
    assert (await api.node())["active_containers"] == 1
    group = api.begin("/allocate_group", **ask, count=2)
    await api.reaches(waiting=1)
    # Single leases must not starve it by taking each slot as it comes free.
    assert await api.code("/allocate", **ask, wait=0.1) == "pool_full"
    await api.ok("/close", lease_id=parent)
    assert len((await group)["leases"]) == 2


@pytest.mark.slow
async def test_every_holder_of_a_full_pool_can_submit(small, api, ask, holders):
    queued = api.begin("/allocate_group", **ask, count=SLOTS)
    await api.reaches(waiting=1)
    boxes = [Pool(small.url, patience=0).attach(holder["lease_id"]) for holder in holders]
    submissions = (box.submit("true", allow_empty_patch=True, wait=0) for box in boxes)
    assert all(verdict.resolved for verdict in await asyncio.gather(*submissions))
    assert (await queued)["ok"]


@pytest.mark.slow
async def test_every_holder_of_a_full_pool_can_be_regraded(small, api, ask, holders):
    queued = api.begin("/allocate", **ask)
    await api.reaches(waiting=1)
    gate = Gate()
    asked = {"patch": RIGHT, "eval_script": gate.line, "allow_empty_patch": True}
    calls = [api.begin("/evaluate", lease_id=each["lease_id"], **asked) for each in holders]
    for container in [await asyncio.to_thread(gate.arrival) for _ in holders]:
        remove_behind_its_back(small, container["Id"])
    for container in [await asyncio.to_thread(gate.arrival) for _ in holders]:
        gate.open(container)
    assert [reply["outcome"] for reply in await asyncio.gather(*calls)] == ["resolved"] * SLOTS
    assert not queued.done()
    await hang_up(queued)


async def test_a_caller_who_hangs_up_in_the_queue_takes_nothing(api, ask, holders):
    calls = [api.begin("/allocate", key, **ask | {"run": "left"}) for key in (None, "queued")]
    await api.reaches(waiting=2)
    for call in calls:
        await hang_up(call)
    await api.reaches(waiting=0, leases=SLOTS)


@pytest.mark.parametrize("key", [None, "starting"])
async def test_a_caller_who_hangs_up_while_its_containers_start_takes_nothing(small, api, ask, key):
    # The TTL is for a machine so slow that the leases are granted before the hang-up.
    call = api.begin("/allocate_group", key, **ask | {"run": "left"}, count=SLOTS, ttl=20)
    await eventually(lambda: call.done() or small.containers())
    await hang_up(call)


async def test_closing_by_key_ends_a_lease_whose_reply_was_never_seen(api, ask):
    await api.ok("/allocate", "granted", **ask | {"run": "left"})
    queued = api.begin("/allocate_group", "waits", **ask | {"run": "left"}, count=SLOTS)
    await api.reaches(waiting=1)
    await api.ok("/close", key="waits")
    assert not (await queued)["ok"]
    assert (await api.ok("/close", key="granted"))["closed"] == 1
    await api.ok("/close", key="overtaken")
    assert await api.code("/allocate", "overtaken", **ask | {"run": "left"}) == "lease_not_found"


@pytest.mark.parametrize("how", ["/heartbeat", "/exec", "/diff", "no call"])
async def test_a_container_removed_behind_our_back_is_lost_and_frees_its_slot(small, api, ask, how):
    granted = await api.ok("/allocate", **ask)
    body = {"lease_id": granted["lease_id"], "command": "true"}
    remove_behind_its_back(small, granted["container_id"])
    if how == "/heartbeat":  # It trusts an open stream, whose end may come a moment later.
        assert await eventually(lambda: api.code(how, **body)) == "container_lost"
    elif how != "no call":
        assert await api.code(how, **body) == "container_lost"
    await api.reaches(active_containers=0)
    assert await api.code("/heartbeat", **body) == "container_lost"


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_200_leases_expire_together_and_allocations_still_get_through(
    start_pool, plain_image
):
    server = start_pool(
        "--max-containers-per-node", 200, constants={"pool_server.pool.fleet.MAX_REMOVALS": 2}
    )
    body = {"image": plain_image, "count": 200, "ttl": 2, "network": "none"}
    await Pool(server.url).request("POST", "/allocate_group", body)
    api = Api(server.url)
    await api.reaches(leases=0)
    most_at_once = 0

    def few_left():
        nonlocal most_at_once
        found = client.api.containers(all=True, filters={"label": f"swe-pool.pool={server.name}"})
        most_at_once = max(most_at_once, sum(each["State"] != "running" for each in found))
        return len(found) == 1

    client = server.docker()
    assert await api.sh(await api.lease(plain_image), "echo through") == "through"
    assert len(server.containers()) > 50  # It did not wait behind all the removals.
    await eventually(few_left, 600)
    client.close()
    assert 0 < most_at_once <= 2
    assert server.metrics()['swe_pool_leases_ended_total{reason="expired"}'] == 200


@pytest.mark.slow
async def test_a_fork_goes_ahead_of_a_group_that_waits_for_its_parents_slot(api, ask, slim_image):
    parent = await api.lease(slim_image, run="held")
    group = api.begin("/allocate_group", **ask, count=SLOTS)
    await api.reaches(waiting=1)
    await api.ok("/fork", lease_id=parent, wait=0)
    assert not group.done()
    await hang_up(group)
