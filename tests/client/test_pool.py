"""The async client against a real pool."""

import asyncio
import os
import subprocess
import sys
import time

import pytest

from pool_client import (
    BadRequest,
    FileNotFound,
    LeaseExpired,
    LeaseNotFound,
    Outcome,
    Pool,
    PoolFull,
    SweEnvClient,
    Unauthorized,
)
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess, clean_environment
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually

TOKEN = "a-token-for-the-tests-of-the-client"
GONE = (LeaseNotFound, LeaseExpired)


@pytest.fixture(scope="module")
def server():
    with PoolProcess("--max-containers-per-node", 3, env={"SWE_POOL_TOKEN": TOKEN}) as process:
        yield process


@pytest.fixture
async def pool(server):
    """No test may leave a lease or a waiter behind."""
    async with Pool(server.url, TOKEN) as client:
        yield client
        await eventually(lambda: counts_are(client, leases=0, waiting=0), 20)


async def counts_are(pool, leases, waiting):
    status = await pool.status()
    return (status.total_leases, status.waiting) == (leases, waiting)


async def test_an_episode_is_graded_in_a_new_container_and_ends_its_lease(pool, plain_image):
    async with pool.lease(plain_image, env={"WHO": "agent"}) as box:
        result = await box.exec("echo $WHO | tee new /tmp/trace; cat >&2; exit 3", stdin="in")
        assert (result.returncode, result.output) == (3, "agent\nin")
        patch = await box.diff()
        verdict = await box.submit("cat new && test ! -e /tmp/trace")
        assert verdict.outcome is Outcome.RESOLVED
        with pytest.raises(GONE):
            await box.heartbeat()
    assert "agent" in await pool.evaluation_log(verdict.evaluation_id)
    failed = await pool.evaluate(patch, "test ! -e new", allow_empty_patch=True, image=plain_image)
    assert failed.outcome is Outcome.TESTS_FAILED


async def test_files_go_both_ways_and_refusals_leave_the_lease_usable(box, tmp_path):
    content, name = os.urandom(3_000_000), "/tmp/a b&c=d#é%20+"
    (tmp_path / "up").write_bytes(content)
    await box.upload(tmp_path / "up", name)
    await box.download(name, tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content
    for written, read in (content, content), ("é", "é".encode()), (b"", b""):
        await box.write_file(name, written)
        assert await box.read_file(name) == read
    with pytest.raises(FileNotFound):
        await box.download("/tmp/absent", tmp_path / "absent")
    with pytest.raises(FileNotFoundError):
        await box.upload(tmp_path / "absent", "/tmp/absent")
    for timeout in -1, float("nan"), "soon":
        with pytest.raises(BadRequest, match=r"timeout|JSON"):
            await box.exec("true", timeout=timeout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["down", "up"]
    assert (await box.exec(f": {'x' * 1_500_000}; ls /tmp/a*")).output == f"{name}\n"


@pytest.mark.slow
async def test_heartbeats_hold_a_lease_even_while_the_callers_loop_is_blocked(pool, plain_image):
    async with pool.lease(plain_image, ttl=5) as held:
        unheld = await pool.request("POST", "/allocate", {"image": plain_image, "ttl": 1.5})
        time.sleep(7)
        await eventually(lambda: counts_are(pool, leases=1, waiting=0))
        await held.heartbeat()
        with pytest.raises(LeaseExpired):
            await pool.attach(unheld["lease_id"]).heartbeat()


async def test_a_block_that_is_cancelled_again_and_again_still_releases(pool, plain_image):
    entered = asyncio.Event()

    async def episode():
        async with pool.lease(plain_image) as box:
            entered.set()
            await box.exec("sleep 600")

    task = asyncio.create_task(episode())
    await entered.wait()
    assert await counts_are(pool, leases=1, waiting=0)
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()


@pytest.mark.parametrize("drop_in", [False, True])
async def test_a_lease_granted_to_a_cancelled_caller_is_released(
    server, pool, plain_image, monkeypatch, drop_in
):
    monkeypatch.setenv("SWE_POOL_TOKEN", TOKEN)
    with LossyProxy(server.url) as proxy:
        proxy.drop_next("/allocate", 100)
        task = asyncio.create_task(
            SweEnvClient(proxy.url).allocate(plain_image)
            if drop_in
            else Pool(proxy.url).lease(plain_image).__aenter__()
        )
        await eventually(lambda: proxy.dropped)
        assert await counts_are(pool, leases=1, waiting=0)
        task.cancel()
        await asyncio.wait([task])
        await eventually(lambda: counts_are(pool, leases=0, waiting=0), 20)


async def test_a_full_pool_refuses_after_the_wait_and_forgets_a_cancelled_waiter(pool, plain_image):
    async with pool.group(plain_image, 2, run="step-1") as boxes:
        assert len({box.container_id for box in boxes}) == 2
        began = time.monotonic()
        with pytest.raises(PoolFull):
            async with pool.group(plain_image, 2, wait=0.3):
                pass
        assert 0.25 < time.monotonic() - began < 60
        waiter = asyncio.create_task(pool.group(plain_image, 2).__aenter__())
        await eventually(lambda: counts_are(pool, leases=2, waiting=1))
        waiter.cancel()
        await eventually(lambda: counts_are(pool, leases=2, waiting=0))
        assert await pool.close_lease(boxes[0].lease_id) == 1
        assert await pool.close_run("step-1") == 1


async def test_with_a_reply_lost_on_every_route_nothing_happens_twice(
    server, pool, slim_image, tmp_path
):
    routes = ["/allocate", "/files", "/exec", "/fork", "/diff", "/evaluate", "/close"]
    with LossyProxy(server.url) as proxy:
        for route in routes:
            proxy.drop_next(route)
        async with Pool(proxy.url, TOKEN).lease(slim_image) as box:
            (tmp_path / "count").write_text("0\n")
            await box.upload(tmp_path / "count", "/testbed/count")
            await box.exec("echo 1 >>count")
            async with box.fork() as (copy,):
                assert await counts_are(pool, leases=2, waiting=0)
                assert await copy.read_file("/testbed/count") == b"0\n1\n"
            assert "+1" in await box.diff()
            assert (await box.submit("test $(wc -l <count) = 2")).resolved
        assert proxy.dropped == len(routes)


async def test_a_call_made_while_the_pool_is_down_succeeds_after_its_restart(server, box):
    server.kill()
    call = asyncio.create_task(box.exec("echo back"))
    await asyncio.to_thread(server.start)
    assert (await call).output == "back\n"


async def test_the_operators_calls(pool, plain_image):
    assert (await pool.health()).service == "swe-pool"
    assert any(name.startswith(plain_image) for name in await pool.images())
    assert await pool.prewarm(plain_image) == 1
    for draining in True, False:
        await pool.drain(draining)
        assert (await pool.status()).nodes[0].draining is draining


async def test_the_token_may_be_a_password_and_a_wrong_one_is_refused(server):
    assert await Pool(server.url.replace("//", f"//me:{TOKEN}@")).status()
    with pytest.raises(Unauthorized):
        await Pool(server.url, "wrong").status()


@pytest.mark.slow
async def test_the_drop_in_returns_what_workers_expect(server, pool, plain_image, monkeypatch):
    monkeypatch.setenv("SWE_ENV_SERVER_URL", server.url)
    monkeypatch.setenv("SWE_POOL_TOKEN", TOKEN)
    client = SweEnvClient()
    grant = await client.allocate(plain_image, instance_id="task")
    lease = grant["lease_id"]
    assert grant["ok"] and grant["container_id"] and grant["node_url"]
    assert await client.heartbeat(lease) is None
    reply = await client.exec(lease, "echo $N | tee new", env={"N": 1})
    assert (reply["ok"], reply["returncode"], reply["output"]) == (True, 0, "1\n")
    assert (await client.evaluate(lease, await client.diff(lease), "grep 1 new"))[
        "resolved"
    ] is True
    assert await client.close(lease) is None
    with pytest.raises(RuntimeError):
        await client.heartbeat(lease)


@pytest.mark.slow
async def test_the_example_worker_earns_its_reward(server, pool, plain_image):
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/worker.py", plain_image, "echo 1 | tee new", "cat new"],
        env=clean_environment(SWE_ENV_SERVER_URL=server.url, SWE_POOL_TOKEN=TOKEN),
        text=True,
    )
    assert printed == "1\nreward: 1.0\n"
