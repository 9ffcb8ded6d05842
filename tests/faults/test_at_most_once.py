"""A call that is repeated happens once."""

import asyncio
import sqlite3
import uuid
from contextlib import closing

import pytest

from pool_client import Pool, SyncPool
from tests.batch.kit import Gate
from tests.faults.kit import COUNTED, GATED, Api, Census, hang_up
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually

REPLAYS = "swe_pool_replays_total"


@pytest.fixture
def api(server):
    return Api(server.url)


@pytest.fixture(scope="module")
def lease_id(server, plain_image):
    with SyncPool(server.url).lease(plain_image) as lease:
        yield lease.lease_id


@pytest.fixture
async def box(pool, lease_id):
    """A lease that this file's tests share, with no runs counted and its gate shut."""
    box = pool.attach(lease_id)
    await box.exec("rm -f /tmp/runs /tmp/go")
    return box


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.mark.slow
async def test_calls_whose_replies_are_lost_happen_once(start_pool, slim_image):
    server = start_pool()  # The shared one may have warm containers, which need no create.
    with LossyProxy(server.url) as proxy, Census(server) as census:
        for path in ("/allocate", "/exec", "/evaluate", "/fork", "/files"):
            proxy.drop_next(path, 2)
        pool, before = Pool(proxy.url), server.metrics()[REPLAYS]
        async with pool.lease(slim_image) as box:
            assert (await box.exec(COUNTED)).output == "1\n"
            verdict = await box.evaluate("", COUNTED, allow_empty_patch=True)
            assert verdict.output == "1\n"
            await box.write_file("/tmp/note", "text")
            async with box.fork(1) as (child,):
                assert (await child.exec(COUNTED)).output == "2\n"
            proxy.drop_next("/evaluate", 2)
            # The repeats come after the lease has ended.
            assert (await box.submit(COUNTED, allow_empty_patch=True)).output == "1\n"
        proxy.drop_next("/allocate_group", 2)
        async with pool.group(slim_image, 2):
            await eventually(lambda: census.created >= 6)
        assert proxy.dropped == server.metrics()[REPLAYS] - before == 14
        assert census.created == 6  # The lease, its fork, two evaluations and the group's two.


async def test_a_repeat_joins_the_running_call_even_after_its_caller_left(server, api, box, key):
    body, before = {"lease_id": box.lease_id, "command": GATED}, server.metrics()[REPLAYS]
    first = api.begin("/exec", key, **body)
    await api.runs_reach(box.lease_id, 1)
    await hang_up(first)
    repeats = [api.begin("/exec", key, **body) for _ in range(3)]
    await eventually(lambda: server.metrics()[REPLAYS] == before + 3)
    assert await api.code("/exec", key, **body | {"command": "true"}) == "bad_request"
    await box.exec("touch /tmp/go")
    assert [reply["output"] for reply in await asyncio.gather(*repeats)] == ["1\n"] * 3


async def test_a_key_serves_one_request_only(api, box, key):
    body = {"lease_id": box.lease_id, "command": COUNTED}
    first = await api.ok("/exec", key, **body)
    for path, other in [
        ("/exec", body | {"timeout": 5}),
        ("/fork", body),
        ("/evaluate", body | {"patch": "", "eval_script": COUNTED, "allow_empty_patch": True}),
    ]:
        reply = await api.post(path, key, **other)
        assert reply["code"] == "bad_request" and "Idempotency-Key" in reply["error"]
    assert await api.post("/exec", key, **body) == first
    assert await api.sh(box.lease_id, COUNTED) == "2"


async def test_a_repeated_upload_does_not_undo_a_later_edit(api, box, key):
    async def upload(content):
        where = {"lease_id": box.lease_id, "path": "/tmp/file"}
        headers = {"Idempotency-Key": key}
        reply = await api.send("PUT", "/files", params=where, content=content, headers=headers)
        return reply.status_code

    assert await upload(b"first") == 200
    await box.exec("printf edited >/tmp/file")
    assert [await upload(b"first"), await upload(b"other")] == [200, 400]
    assert await box.read_file("/tmp/file") == b"edited"


@pytest.mark.parametrize("path", ["/exec", "/evaluate"])
async def test_with_no_key_a_copy_joins_a_running_call_whose_caller_left(server, api, box, path):
    gate = Gate()
    script = f"{gate.line}; {COUNTED}"
    body = {"lease_id": box.lease_id, "command": script, "eval_script": script, "patch": ""}
    before = server.metrics()[REPLAYS]
    first = api.begin(path, **body, allow_empty_patch=True)
    container = await asyncio.to_thread(gate.arrival)
    await hang_up(first)
    await box.heartbeat()  # By its reply, the server has seen the hang-up.
    second = api.begin(path, **body, allow_empty_patch=True)
    await eventually(lambda: server.metrics()[REPLAYS] == before + 1)
    gate.open(container)
    assert (await second)["output"] == "1\n"


async def test_with_no_key_a_copy_runs_if_the_first_has_its_caller_or_has_ended(api, box):
    body = {"lease_id": box.lease_id, "command": GATED}
    copies = [api.begin("/exec", **body) for _ in range(2)]
    await api.runs_reach(box.lease_id, 2)
    await box.exec("touch /tmp/go")
    await asyncio.gather(*copies)
    assert await api.sh(box.lease_id, GATED) == "3"


@pytest.mark.slow
async def test_replies_past_the_budget_go_and_their_calls_still_never_rerun(
    start_pool, plain_image
):
    server = start_pool("--reply-budget", "250k")
    api = Api(server.url)
    lease_id = await api.lease(plain_image)
    body = {"lease_id": lease_id, "command": f"{COUNTED}; head -c 75000 /dev/urandom | base64 -w0"}
    replies = [await api.ok("/exec", f"key-{number}", **body) for number in range(30)]
    assert await api.post("/exec", "key-29", **body) == replies[29]
    oldest = await api.post("/exec", "key-0", **body)
    assert oldest["code"] == "outcome_unknown" and "--reply-budget" in oldest["error"]
    assert await api.sh(lease_id, COUNTED) == "31"
    with closing(sqlite3.connect(server.state_dir / "state.db")) as db:
        (stored,) = db.execute("SELECT total(length(body)) FROM calls").fetchone()
    assert 0 < stored <= 250 << 10


async def test_keys_are_forgotten_after_their_ttl(start_pool, plain_image):
    api = Api(start_pool(constants={"pool_server.pool.calls.KEY_TTL": 0.5}).url)
    body = {"lease_id": await api.lease(plain_image), "command": COUNTED}

    async def runs_again():
        return (await api.ok("/exec", "key", **body))["output"] == "2\n"

    await eventually(runs_again)
