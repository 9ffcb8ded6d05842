"""Nodes that die, hang, lose replies or are not pools at all."""

import asyncio
import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.batch.kit import FIX, Gate
from tests.gateway.kit import SCRIPT, Caller, gateway_to, ordered, together, wait_for_nodes
from tests.openenv.conftest import task_flags
from tests.support.pools import PoolExited, PoolProcess, free_port
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(plain_image):
    """The gateway reaches each node through a proxy that can lose replies."""
    nodes = PoolProcess(), PoolProcess()
    with LossyProxy(nodes[0].url) as one, LossyProxy(nodes[1].url) as other:
        one.node, other.node = nodes
        gateway = gateway_to([one.url, other.url])
        with together(*nodes, gateway):
            first, second = ordered([one, other], plain_image)
            yield SimpleNamespace(first=first, second=second, gateway=gateway)


@pytest.fixture
async def caller(site, plain_image):
    wait_for_nodes(site.gateway)
    async with Caller(site.gateway.url, plain_image) as caller:
        yield caller
        for node in (site.first.node, site.second.node):
            if not node.alive:
                node.start()
        await caller.post("/close", run="test")


async def test_a_lost_reply_never_makes_the_gateway_run_anything_twice(site, caller):
    site.first.drop_next("/allocate")
    lease = await caller.allocate()
    assert (lease["node_url"], (await caller.status())["total_leases"]) == (site.first.url, 1)

    site.first.drop_next("/exec", 2)
    assert (await caller.run(lease, "echo keyless >>runs"))["code"] == "outcome_unknown"
    assert (await caller.run(lease, "echo keyed >>runs", "key"))["retryable"]
    assert (await caller.run(lease, "echo keyed >>runs", "key"))["returncode"] == 0
    site.first.drop_next("/files")
    query = {"lease_id": lease["lease_id"], "path": "upload"}
    reply = await caller.http.put("/files", params=query, content=b"whole\n")
    assert reply.json()["code"] == "outcome_unknown"
    assert (await caller.run(lease, "cat runs upload"))["output"] == "keyless\nkeyed\nwhole\n"

    site.first.drop_next("/diff")
    assert "keyless" in (await caller.post("/diff", lease_id=lease["lease_id"]))["patch"]
    assert site.first.dropped == 5


@pytest.mark.slow
async def test_a_dead_node_costs_no_verdict_and_no_lease(site, caller):
    lease, node = await caller.allocate(), site.first.node
    await caller.run(lease, "echo 42 >answer")
    gate = Gate()
    leaseless = asyncio.create_task(caller.evaluate("regraded", f"{SCRIPT} && {{ {gate.line}; }}"))
    await asyncio.to_thread(gate.arrival)
    node.kill()
    leased = asyncio.create_task(caller.evaluate(lease_id=lease["lease_id"]))

    gate.open(await asyncio.to_thread(gate.arrival))
    assert (await leaseless)["resolved"]
    elsewhere = await caller.allocate()
    assert elsewhere["node_url"] == site.second.url
    assert (await caller.run(lease, "true", "later"))["code"] == "engine_unavailable"
    healthy = {each["url"]: each["healthy"] for each in (await caller.status())["nodes"]}
    assert healthy == {site.first.url: False, site.second.url: True}
    assert (await caller.post("/close", run="other"))["unreachable"] == [site.first.url]
    assert not leased.done()

    await asyncio.to_thread(node.start)
    assert (await leased)["resolved"]
    await asyncio.to_thread(site.gateway.restart)
    assert (await caller.run(elsewhere, "true"))["returncode"] == 0


@pytest.mark.slow
async def test_with_no_node_left_only_evaluations_wait(site, caller):
    site.first.node.kill()
    site.second.node.kill()
    assert (await caller.allocate())["code"] == "engine_unavailable"
    assert (await caller.http.get("/healthz")).status_code == 503
    evaluation = asyncio.create_task(caller.allocate(instance_id="task__eval"))
    await caller.until(waiting=1)
    await asyncio.to_thread(site.second.node.start)
    assert (await evaluation)["node_url"] == site.second.url


@pytest.mark.slow
async def test_calls_to_a_hung_node_end_and_leases_go_elsewhere(site, caller, cleanup):
    urls = [site.first.url, site.second.url]
    impatient = cleanup.enter_context(gateway_to(urls, "--outage-patience", 1))
    async with Caller(impatient.url, caller.image) as caller:
        lease = await caller.allocate()
        os.kill(site.first.node.pid, signal.SIGSTOP)
        try:
            assert (await caller.run(lease, "true"))["code"] == "outcome_unknown"
            assert (await caller.allocate())["node_url"] == site.second.url
        finally:
            os.kill(site.first.node.pid, signal.SIGCONT)
        wait_for_nodes(impatient)
        assert (await caller.run(lease, "true"))["returncode"] == 0


@pytest.mark.slow
async def test_an_image_that_one_node_lacks_is_found_on_another(
    plain_image, start_engine, start_pool, cleanup, tmp_path
):
    flags = task_flags(tmp_path)
    nodes = start_pool(*flags, "--outage-patience", 1, engine=start_engine()), start_pool(*flags)
    # Each proxy has a new URL, and so a new place in the order.
    while True:
        bare, stocked = proxies = [cleanup.enter_context(LossyProxy(node.url)) for node in nodes]
        if all(ordered(proxies, name)[0] is bare for name in (plain_image, "calc-0")):
            break
    gateway = cleanup.enter_context(gateway_to([bare.url, stocked.url]))
    wait_for_nodes(gateway)
    async with Caller(gateway.url, plain_image) as caller:
        lease = await caller.allocate("moved")
        assert lease["node_url"] == stocked.url
        assert await caller.allocate("moved") == lease
        # Only the nodes know a task's image.
        assert (await caller.post("/evaluate", instance_id="calc-0", patch=FIX))["resolved"]
    moves = gateway.metrics()
    assert sum(moves[name] for name in moves if name.startswith("swe_pool_gateway_moves")) == 2


class OldExecServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"ok": True, "running_containers": "0"}).encode())


async def test_each_url_that_is_no_usable_pool_is_explained(site, server, cleanup):
    old = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), OldExecServer))
    old.tokens = []
    threading.Thread(target=old.serve_forever, args=[0.05], daemon=True).start()
    cleanup.callback(old.shutdown)
    urls = [f"http://127.0.0.1:{port}" for port in (old.server_port, free_port())]
    flags = "--node-token", "secret", "--max-containers-per-node", 15, "--hide-future"
    gateway = cleanup.enter_context(gateway_to([*urls, site.gateway.url, server.url], *flags))

    async with Caller(gateway.url, None) as caller:
        foreign, absent, nested, real = (await caller.status())["nodes"]
    assert "stop swe_exec_server and run `swe-pool serve" in foreign["error"]
    assert f"--port {old.server_port}" in foreign["error"]
    assert set(old.tokens) == {None}
    assert "is `swe-pool serve` running there?" in absent["error"]
    assert "is a gateway" in nested["error"]
    assert real["healthy"]
    for warning in ("allows 32 containers, not the 15", "--hide-future on its", "not a swe-pool"):
        await eventually(lambda warning=warning: warning in gateway.log(), what=warning)
    assert "--max-containers-per-node" not in site.gateway.log()


def test_a_bad_url_stops_the_start_and_keeps_its_password_to_itself():
    with pytest.raises(PoolExited, match="--node-token") as exited, gateway_to(["http://:pw@a"]):
        pass
    assert "pw@" not in exited.value.log
    assert "Traceback" not in exited.value.log
