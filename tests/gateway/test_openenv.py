"""OpenEnv and hosted servers, through a gateway to two nodes of one slot each."""

import aiohttp
import pytest
from yarl import URL

from pool_client import Pool
from tests.gateway.kit import Caller, gateway_to, together, wait_for_nodes
from tests.openenv import images
from tests.openenv.conftest import FIX, TOKEN, task_flags
from tests.support.pools import PoolProcess

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    env, flags = {"SWE_POOL_TOKEN": TOKEN}, task_flags(tmp_path_factory.mktemp("tasks"))
    nodes = [PoolProcess(*flags, "--max-containers-per-node", 1, env=env) for _ in range(2)]
    gateway = gateway_to([node.url for node in nodes], env=env)
    with together(*nodes, gateway):
        wait_for_nodes(gateway, AUTHORIZED)
        yield gateway


@pytest.fixture
async def caller(gateway):
    async with Caller(gateway.url, None, TOKEN) as caller:
        yield caller
        await caller.until(total_leases=0)


@pytest.mark.slow
async def test_episodes_over_http_find_room_and_keep_their_node(gateway, caller):
    first = await caller.post("/openenv/reset", "once", task_id="calc-0")
    second = await caller.post("/openenv/reset", task_id="calc-0", session_id="of.another-pool")
    assert await caller.post("/openenv/reset", "once", task_id="calc-0") == first
    assert (await caller.post("/openenv/reset", wait=0))["code"] == "pool_full"
    assert await caller.post("/openenv/close", session_id=second["session_id"]) == {"ok": True}

    session_id = first["session_id"]
    await caller.post("/openenv/step", session_id=session_id, action={"command": FIX})
    assert (await caller.get("/openenv/state", session_id=session_id))["step_count"] == 1
    assert first["episode_url"].startswith(gateway.url)
    async with Caller(first["episode_url"], None) as agent:
        done = await agent.post("/step", action={"submit": True})
        assert (done["reward"], done["done"]) == (1.0, True)
        again = await agent.post("/reset")
        assert (again["session_id"], again["episode_url"]) == (session_id, first["episode_url"])
        assert "calc-1" in str(await agent.get("/tasks"))
        await agent.post("/close")
    assert (await caller.get(f"/evaluations/{done['state']['evaluation_id']}"))["ok"]


async def test_with_no_token_only_an_episodes_own_secret_opens_anything(gateway, caller):
    episode = await caller.post("/openenv/reset", task_id="calc-0")
    async with Caller(gateway.url, None) as stranger:
        assert (await stranger.get("/openenv/tasks"))["code"] == "unauthorized"
        assert (await stranger.post("/openenv/reset"))["code"] == "unauthorized"
        for path in ("/reset", "/step"):
            assert not (await stranger.post(f"{episode['episode_url']}x{path}"))["ok"]
        assert not (await stranger.get(f"{episode['episode_url']}x/tasks"))["ok"]
    await caller.post("/openenv/close", session_id=episode["session_id"])


async def test_an_episode_runs_over_a_socket_and_ends_with_it(gateway, caller):
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(f"{gateway.url}/openenv/ws", headers=AUTHORIZED) as socket,
    ):
        await socket.send_json({"type": "reset", "data": {"task_id": "calc-1"}})
        await socket.receive_json()
        await socket.send_json({"type": "step", "data": {"command": "echo hello"}})
        assert (await socket.receive_json())["data"]["observation"]["output"] == "hello\n"
        await socket.send_json({"type": "state"})
        lease_id = (await socket.receive_json())["data"]["lease_id"]
        assert (await caller.post("/heartbeat", lease_id=lease_id))["ok"]


async def test_a_hosted_server_is_reached_at_the_gateway(gateway, caller):
    lease = Pool(gateway.url, TOKEN).lease(images.small(), port=7860, env={"PORT": "7860"})
    async with lease as box, aiohttp.ClientSession() as http:
        assert box.url.startswith(f"{gateway.url}/hosted/{box.lease_id}/")
        async with http.get(box.url) as reply:
            assert "two words" in await reply.text()
        async with http.get(f"{box.url.rstrip('/')}x") as reply:
            assert reply.status >= 400
        async with http.get(URL(f"{box.url}/%2e%2e/status", encoded=True)) as reply:
            assert (await reply.json())["code"] == "bad_request"
