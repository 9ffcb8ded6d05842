"""Two gateways in front of three nodes of two slots each."""

import asyncio
import random
import runpy
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest

from pool_client import FileNotFound, PermissionDenied, Pool
from tests.batch.kit import Gate
from tests.gateway.kit import (
    PATCH,
    SCRIPT,
    Caller,
    gateway_to,
    hang_up,
    ordered,
    together,
    wait_for_nodes,
)
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually

TOKEN, READ_TOKEN, NODE_TOKEN = "for-workers", "for-looking", "for-nodes"


@pytest.fixture(scope="module")
def site(slim_image):
    nodes = [
        PoolProcess("--max-containers-per-node", 2, env={"SWE_POOL_TOKEN": NODE_TOKEN})
        for _ in range(3)
    ]
    urls = [node.url for node in nodes]
    env = {"SWE_POOL_TOKEN": TOKEN, "SWE_POOL_READ_TOKEN": READ_TOKEN}
    env["SWE_POOL_NODE_TOKEN"] = NODE_TOKEN
    gateway = gateway_to(urls, "--max-body", "8m", "--max-upload", "8m", "--max-queue", 2, env=env)
    # The same nodes, listed another way, for callers with no token.
    twin = gateway_to([f"{url}/" for url in reversed(urls)], "--node-token", NODE_TOKEN)
    with together(*nodes, gateway, twin):
        wait_for_nodes(gateway, {"Authorization": f"Bearer {TOKEN}"})
        wait_for_nodes(twin)
        yield SimpleNamespace(nodes=ordered(nodes, slim_image), gateway=gateway, twin=twin)


@pytest.fixture
async def caller(site, slim_image):
    async with Caller(site.gateway.url, slim_image, TOKEN) as caller:
        yield caller
        await caller.post("/drain", draining=False)
        await caller.post("/close", run="test")
        await caller.until(total_leases=0, waiting=0)


@pytest.fixture
async def twin(site, slim_image):
    async with Caller(site.twin.url, slim_image) as caller:
        yield caller


@pytest.fixture
def pool(site, caller):
    return Pool(site.gateway.url, TOKEN, patience=0)


async def fill_the_only_open_node(site, caller):
    for node in site.nodes[1:]:
        await caller.post("/drain", node=node.url)
    return (await caller.post("/allocate_group", image=caller.image, count=2, run="test"))["leases"]


async def test_a_whole_episode_works_and_leaves_records(site, caller, pool, slim_image):
    name = uuid.uuid4().hex
    async with pool.lease(slim_image, instance_id=name) as box:
        assert box.node_url == site.nodes[0].url
        await box.heartbeat()
        await box.write_file("answer", "42\n")
        async with box.fork(1) as (fork,):
            assert (await fork.exec("cat answer")).output == "42\n"
        patch = await box.diff()
    await caller.post("/drain", node=box.node_url)
    verdict = await pool.evaluate(patch, SCRIPT, image=slim_image, instance_id=name)

    assert verdict.resolved
    assert "42" in await pool.evaluation_log(verdict.evaluation_id)

    async def linked():
        record = (await caller.get(f"/leases/{box.lease_id}"))["lease"]
        graded = (await caller.get(f"/evaluations/{verdict.evaluation_id}"))["evaluation"]
        return graded["of_a_rollout"] and record.get("evaluation_id") and record

    record = await eventually(linked)
    assert (record["node"], record["evaluation_id"]) == (box.node_url, verdict.evaluation_id)
    assert record in (await caller.get("/leases", instance_id=name))["leases"]
    (listed,) = (await caller.get("/evaluations", instance_id=name))["evaluations"]
    assert listed["node"] == site.nodes[1].url
    assert (await caller.get(f"/evaluations/{verdict.evaluation_id}"))["evaluation"] == listed
    assert (await caller.get("/activity"))["intervals"]


@pytest.mark.slow
async def test_the_existing_client_works_unchanged(site, caller, shared, slim_image):
    client = runpy.run_path(shared / "clients/swe_env_client.py")["SweEnvClient"](site.twin.url)
    lease_id = (await client.allocate(slim_image, "old"))["lease_id"]
    await client.heartbeat(lease_id)
    await client.exec(lease_id, "echo 42 >answer")
    assert (await client.evaluate(lease_id, await client.diff(lease_id), SCRIPT))["resolved"]
    await client.close(lease_id)
    assert (await caller.status())["total_leases"] == 0


async def test_an_image_fills_its_nodes_in_order_and_the_status_adds_up(site, caller, twin):
    spellings = [caller.image, f"docker.io/{caller.image}", f"index.docker.io/{caller.image}"]
    leases = await asyncio.gather(*(caller.allocate(image=image) for image in spellings))

    first, second, _ = site.nodes
    assert sorted(lease["node_url"] for lease in leases) == sorted([first.url] * 2 + [second.url])
    status = await twin.status()
    assert status["total_leases"] == 3
    assert sorted(node["leases"] for node in status["nodes"]) == [0, 1, 2]
    assert site.twin.metrics()["swe_pool_leases"] == 3
    assert site.twin.metrics()[f'swe_pool_node_up{{node="{first.url}"}}'] == 1
    with closing(first.docker()) as engine:
        for lease in leases:
            name = engine.api.inspect_container(lease["container_id"])["Config"]["Hostname"]
            assert (await twin.run(lease, "hostname"))["output"] == f"{name}\n"
    whole, page = [await twin.get("/leases", state="open", limit=limit) for limit in (3, 2)]
    newest_first = sorted(whole["leases"], key=lambda lease: -lease["granted_at"])
    assert (len(newest_first), whole["more"], page["more"]) == (3, False, True)
    assert [each["lease_id"] for each in page["leases"]] == [
        each["lease_id"] for each in newest_first[:2]
    ]
    assert (await twin.post("/close", run="test"))["closed"] == 3


async def test_a_repeated_key_finds_its_lease_on_a_later_node_through_another_gateway(
    site, caller, twin
):
    await caller.post("/drain", node=site.nodes[0].url)
    first, racing = await asyncio.gather(caller.allocate("one"), caller.allocate("one"))
    await caller.post("/drain", draining=False)

    assert first["node_url"] == site.nodes[1].url
    assert first == racing == await twin.allocate("one", wait=5)
    assert (await twin.allocate("one", ttl=7))["code"] == "bad_request"
    assert (await caller.status())["total_leases"] == 1
    assert (await twin.post("/close", key="one"))["closed"] == 1


@pytest.mark.slow
async def test_an_evaluation_outlives_its_caller_and_is_joined_on_its_node(site, caller, twin):
    def verdicts():
        return sum(
            value
            for node in site.nodes
            for name, value in node.metrics().items()
            if name.startswith("swe_pool_evaluations_total")
        )

    gate = Gate()
    before, script = verdicts(), f"{SCRIPT} && {{ {gate.line}; }}"
    await caller.post("/drain", node=site.nodes[0].url)
    first = asyncio.create_task(caller.evaluate("grade", script))
    container = await asyncio.to_thread(gate.arrival)
    await hang_up(first)
    await caller.post("/drain", draining=False)

    joined = asyncio.create_task(twin.evaluate("grade", script))
    await asyncio.to_thread(gate.open, container, "sleep 1")
    verdict = await joined
    assert verdict["resolved"]
    assert await caller.evaluate("grade", script) == verdict
    assert verdicts() == before + 1


@pytest.mark.slow
async def test_when_all_are_full_evaluations_go_first_to_whichever_node_has_room(site, caller):
    leases = await fill_the_only_open_node(site, caller)
    waiting = []
    for name in ("first", "second", "third__eval"):
        waiting.append(asyncio.create_task(caller.allocate(instance_id=name)))
        await caller.until(waiting=len(waiting))
    first, second, evaluation = waiting
    assert "queue of 2" in (await caller.allocate())["error"]

    await caller.close(leases[0])
    assert (await evaluation)["node_url"] == site.nodes[0].url
    assert (await caller.status())["waiting"] == 2
    await caller.close(leases[1])
    assert (await first)["ok"]
    assert not second.done()
    await caller.post("/drain", node=site.nodes[2].url, draining=False)
    assert (await second)["node_url"] == site.nodes[2].url


async def test_a_request_leaves_the_queue_by_its_wait_a_hang_up_or_its_key(site, caller):
    await fill_the_only_open_node(site, caller)
    reply = await caller.http.post("/allocate", json={"image": caller.image, "wait": 0.1})
    assert (reply.status_code, reply.json()["code"]) == (503, "pool_full")
    assert reply.headers["Retry-After"]

    leaving, closed = (asyncio.create_task(caller.allocate(key)) for key in (None, "unwanted"))
    await caller.until(waiting=2)
    await hang_up(leaving)
    await caller.post("/close", key="unwanted")
    assert not (await closed)["ok"]
    await caller.until(waiting=0, total_leases=2)


async def test_a_hang_up_reaches_the_node(site, caller):
    parent, _ = await fill_the_only_open_node(site, caller)
    fork = asyncio.create_task(caller.post("/fork", lease_id=parent["lease_id"]))
    await eventually(lambda: site.nodes[0].metrics()["swe_pool_waiting"] == 1)
    await hang_up(fork)
    await eventually(lambda: site.nodes[0].metrics()["swe_pool_waiting"] == 0)


async def test_what_no_node_can_grant_is_refused_at_once(caller):
    too_many = await caller.post("/allocate_group", image=caller.image, count=3)
    assert "never fit" in too_many["error"]
    assert (await caller.allocate(network="host"))["code"] == "bad_request"
    drained = await caller.post("/drain")
    assert all(node["draining"] for node in drained["pool"]["nodes"])
    assert "draining" in (await caller.allocate())["error"]


async def test_evaluations_go_on_while_every_node_drains(caller):
    await caller.post("/drain")
    assert (await caller.evaluate())["resolved"]


@pytest.mark.slow
async def test_large_files_and_replies_pass_whole(caller, pool, slim_image, tmp_path):
    content = random.Random(0).randbytes(6 << 20)
    async with pool.lease(slim_image) as box:
        await box.write_file("a b&c=%2F.bin", content)
        assert await box.read_file("a b&c=%2F.bin") == content
        assert (await box.exec("yes é | head -n 1000000")).output == "é\n" * 1000000
        with pytest.raises(FileNotFound):
            await box.read_file("absent")
        with pytest.raises(PermissionDenied):
            await box.write_file("/etc/new", "", user="nobody", mode=0o600)
        assert (await box.exec(["cmp", "a b&c=%2F.bin"], stdin=content)).returncode == 0
        await box.download_folder(".", tmp_path)
        await box.upload_folder(tmp_path, "/copy")
        assert await box.read_file("/copy/a b&c=%2F.bin") == content

        async def endless():
            for _ in range(9):
                yield bytes(1 << 20)

        query = {"lease_id": box.lease_id, "path": "big"}
        reply = await caller.http.put("/files", params=query, content=endless())
        assert reply.json()["code"] == "too_large"
        assert (await box.submit(f"echo 42 >answer; {SCRIPT}", allow_empty_patch=True)).resolved


async def test_prewarm_goes_where_the_leases_will(site, caller):
    # A drain removes the warm containers of earlier tests, and the hint meets them as they go.
    await caller.post("/drain")
    await caller.post("/drain", draining=False)
    assert (await caller.post("/prewarm", image=caller.image, count=3))["ready"] == 3
    assert [node.metrics()["swe_pool_warm_containers"] for node in site.nodes] == [2, 1, 0]
    assert (await caller.allocate(wait=0))["node_url"] == site.nodes[0].url
    assert any(caller.image in name for name in (await caller.get("/images"))["images"])


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("/exec", b"{", "bad_request"),
        ("/exec", b"[1]", "bad_request"),
        ("/exec", b'{"lease_id": 7}', "bad_request"),
        ("/exec", b'{"lease_id": "unheard-of", "command": ""}', "lease_not_found"),
        ("/allocate", b'{"image": "--help"}', "bad_request"),
        ("/allocate", b'{"image": "x", "wait": NaN}', "bad_request"),
        ("/evaluate", b'{"patch": ""}', "bad_request"),
        ("/drain", b'{"node": "http://elsewhere"}', "bad_request"),
        ("/close", b'{"lease_id": "unheard-of"}', None),
    ],
)
async def test_bad_input_is_answered_as_a_pool_would(caller, path, body, code):
    assert (await caller.http.post(path, content=body)).json().get("code") == code


async def test_an_id_is_only_ever_an_id(caller):
    verdict = await caller.post("/evaluate", image=caller.image, patch="", eval_script=PATCH)
    tag = verdict["evaluation_id"].partition("-")[0]
    assert (await caller.get(f"/evaluations/{tag}-..%2Fstatus%3F/log"))["code"] == "file_not_found"
    assert (await caller.get(f"/leases/{tag}-..%2Fstatus"))["code"] == "lease_not_found"


async def test_the_gateway_checks_its_own_tokens(site, slim_image):
    async with Caller(site.gateway.url, slim_image, READ_TOKEN) as reader:
        assert (await reader.get("/leases"))["ok"]
        assert (await reader.allocate())["code"] == "forbidden"
    async with Caller(site.gateway.url, slim_image, NODE_TOKEN) as stranger:
        assert (await stranger.get("/status"))["code"] == "unauthorized"
        assert (await stranger.get("/healthz"))["service"] == "swe-pool"
        assert "/exec" in (await stranger.get("/openapi.json"))["paths"]
        assert "<html" in (await stranger.http.get("/")).text
    assert NODE_TOKEN not in site.gateway.log()
