"""Callers that die, or stop in the middle of a body, hold neither a lease nor memory."""

import asyncio
import json

import pytest

from pool_client import Pool
from tests.faults.kit import GATED, Api, hang_up
from tests.support.pools import PoolProcess

MAX_BODY = 1 << 20


@pytest.fixture(scope="module")
def impatient():
    stall = {"pool_server.api.intake.STALL_SECONDS": 3}
    with PoolProcess("--max-body", MAX_BODY, constants=stall) as server:
        yield server


async def begin(server, request, length=0, sent=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    head = f"{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    writer.write(head.encode() + sent)
    return reader, writer


@pytest.mark.slow
async def test_a_stalled_transfer_or_a_dead_callers_command_lets_the_lease_expire(
    impatient, plain_image
):
    api = Api(impatient.url)
    lease_id = await api.lease(plain_image, ttl=5)
    running = api.begin("/exec", "key", lease_id=lease_id, command=GATED, timeout=3600)
    await api.runs_reach(lease_id, 1)
    await asyncio.sleep(6)
    await api.ok("/heartbeat", lease_id=lease_id)  # While its caller waits, the call holds it.
    await hang_up(running)

    lease_id = await api.lease(plain_image, ttl=5)
    upload = await begin(impatient, f"PUT /files?lease_id={lease_id}&path=/new", 1000, b"part")
    lease_id = await api.lease(plain_image, ttl=5)
    await api.sh(lease_id, "truncate -s 500M /big")
    download = await begin(impatient, f"GET /files?lease_id={lease_id}&path=/big")
    assert b"200" in await download[0].readline()

    await api.reaches(leases=0, active_containers=0)
    assert impatient.log().count('"lease expired"') == 3
    assert "Traceback" not in impatient.log()
    for _, writer in (upload, download):
        writer.close()


@pytest.mark.slow
async def test_unfinished_bodies_take_turns_and_small_calls_go_by(impatient):
    def closed():
        return sum(reader.at_eof() or bool(reader.exception()) for reader, _ in stalled)

    stalled = [await begin(impatient, "POST /exec", MAX_BODY, b" " * 1000) for _ in range(6)]
    assert await Api(impatient.url).code("/heartbeat", lease_id="a") == "lease_not_found"
    large = json.dumps({"lease_id": "a", "command": "x" * (MAX_BODY // 2)}).encode()
    reader, writer = await begin(impatient, "POST /exec", len(large), large)
    assert b"404" in await reader.readline()
    assert closed() >= 3  # It had to wait for room.
    for each, _ in stalled:
        with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
            await each.readexactly(1)
    writer.close()


async def test_a_lease_that_our_client_keeps_alive_has_a_short_ttl(pool, server, plain_image):
    async with pool.lease(plain_image) as box, pool.group(plain_image, 1, ttl=500) as (named,):
        assert (box.ttl, named.ttl) == (120, 500)
    bare = await Api(server.url).ok("/allocate", image=plain_image)
    await Pool(server.url).close_lease(bare["lease_id"])
    assert bare["ttl"] == 900
