"""The server is killed or stopped, and started again."""

import asyncio
import random
import signal
import sqlite3
from contextlib import closing

import httpx
import pytest

from pool_client import OutcomeUnknown, Pool
from tests.batch.kit import Gate
from tests.faults.kit import COUNTED, GATED, Api
from tests.grading.scripts import FIXED, RIGHT
from tests.support.pools import POOL_LABEL
from tests.support.waiting import eventually


async def test_a_lease_outlives_kill_9_with_its_files_jobs_base_and_replies(
    start_pool, plain_image
):
    server = start_pool()
    api = Api(server.url)
    ask = {"image": plain_image, "env": {"COLOUR": "blue"}}
    granted = await api.ok("/allocate", "allocate", **ask)
    lease_id, closed = granted["lease_id"], await api.lease(plain_image)
    await api.ok("/close", lease_id=closed)
    job = "while :; do echo chatter; echo >>/tmp/ticks; sleep 0.05; done &"
    await api.sh(lease_id, f"sed -i 's/a + b/b + a/' calc.py; git commit -qam fix; {job}")
    patch = (await api.ok("/diff", lease_id=lease_id))["patch"]
    done = await api.ok("/exec", "done", lease_id=lease_id, command=COUNTED)
    cut = api.begin("/exec", "cut", lease_id=lease_id, command=GATED)
    await api.runs_reach(lease_id, 2)

    server.restart()

    with pytest.raises(httpx.TransportError):
        await cut
    assert await api.post("/allocate", "allocate", **ask) == granted
    assert await api.post("/exec", "done", lease_id=lease_id, command=COUNTED) == done
    assert await api.code("/exec", "cut", lease_id=lease_id, command=GATED) == "outcome_unknown"
    assert await api.sh(lease_id, f"echo $COLOUR; {COUNTED}") == "blue\n3"
    await api.sh(lease_id, "rm /tmp/ticks; until [ -e /tmp/ticks ]; do sleep 0.05; done")
    assert "b + a" in patch and (await api.ok("/diff", lease_id=lease_id))["patch"] == patch
    assert await api.code("/heartbeat", lease_id=closed) == "lease_not_found"
    await eventually(lambda: server.containers() == [granted["container_id"]])


@pytest.mark.slow
async def test_a_restart_gives_a_fresh_ttl_and_removes_only_its_own_strays(start_pool, plain_image):
    server, neighbour = start_pool(), start_pool()
    api, theirs = Api(server.url), await Api(neighbour.url).lease(plain_image)
    await api.ok("/prewarm", image=plain_image, count=1, memory="200m")
    granted = await api.ok("/allocate", image=plain_image, ttl=6)
    server.kill()
    with closing(server.docker()) as client:  # As a create that the kill cut in two leaves it.
        client.api.create_container(plain_image, "true", labels={POOL_LABEL: server.name})
    assert len(server.containers()) == 3
    await asyncio.sleep(6)
    server.start()
    await api.ok("/heartbeat", lease_id=granted["lease_id"])
    await eventually(lambda: not server.containers())
    assert await api.code("/heartbeat", lease_id=granted["lease_id"]) == "lease_expired"
    assert server.metrics()["swe_pool_orphans_removed_total"] == 2
    assert await Api(neighbour.url).sh(theirs, "echo untouched") == "untouched"


@pytest.mark.parametrize("how", ["evaluate", "submit"])
@pytest.mark.slow
async def test_an_evaluation_cut_by_kill_9_is_graded_again_in_a_new_container(
    start_pool, plain_image, how
):
    server, gate = start_pool(), Gate()
    script = f"grep 'b + a' calc.py && {{ {gate.line}; }}"
    async with Pool(server.url).lease(plain_image) as box:
        if how == "submit":
            await box.exec("git apply", stdin=RIGHT)
        grading = box.submit(script) if how == "submit" else box.evaluate(RIGHT, script)
        verdict = asyncio.create_task(grading)
        first = await asyncio.to_thread(gate.arrival)
        server.restart()
        gate.open(await asyncio.to_thread(gate.arrival))
        assert (await verdict).resolved
        await eventually(lambda: first["Id"] not in server.containers())
        if how == "evaluate":
            assert await box.diff() == ""


@pytest.mark.slow
async def test_a_submissions_verdict_is_stored_before_the_end_of_its_lease(start_pool, plain_image):
    """Else a crash between the two would answer the repeat with `lease_not_found`."""
    server = start_pool()
    api = Api(server.url)
    body = {"lease_id": await api.lease(plain_image), "patch": RIGHT, "eval_script": FIXED}
    with closing(sqlite3.connect(server.state_dir / "state.db", timeout=60)) as db:
        db.executescript(
            "CREATE TABLE seen (replies);"
            "CREATE TRIGGER look AFTER INSERT ON leases WHEN new.ended_at BEGIN "
            "INSERT INTO seen SELECT count(body) FROM calls; END"
        )
        await api.ok("/evaluate", "submit", **body, release=True)
        assert await eventually(lambda: db.execute("SELECT replies FROM seen").fetchone()) == (1,)


@pytest.mark.slow
@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.timeout(900)
async def test_kill_9_at_any_moment_loses_no_lease_and_repeats_no_command(
    start_pool, plain_image, kills
):
    server, rng = start_pool(), random.Random(kills)
    pool, answered = Pool(server.url, patience=800), []

    async def work():
        while not killing.done():
            async with pool.lease(plain_image) as box:
                known = set()
                for number in range(40):
                    try:
                        await box.exec(f"echo {number} >>/tmp/ledger")
                        known.add(number)
                    except OutcomeUnknown:
                        pass
                ran = [int(line) for line in (await box.read_file("/tmp/ledger")).split()]
                assert len(ran) == len(set(ran)) and known <= set(ran)
                answered.extend(known)

    async def kill_again_and_again():
        for _ in range(kills):
            await asyncio.sleep(rng.uniform(0.2, 2))
            await asyncio.to_thread(server.restart)

    killing = asyncio.create_task(kill_again_and_again())
    await asyncio.gather(killing, work(), work())
    assert answered
    await eventually(lambda: not server.containers())


async def test_sigterm_finishes_calls_keeps_leases_and_removes_warm_containers(
    start_pool, plain_image
):
    server = start_pool("--max-containers-per-node", 2, "--grace", 120)
    api = Api(server.url)
    granted = await api.ok("/allocate", image=plain_image)
    await api.ok("/prewarm", image=plain_image, count=1)
    body = {"lease_id": granted["lease_id"], "command": GATED}
    call = api.begin("/exec", "in flight", **body)
    await api.runs_reach(granted["lease_id"], 1)

    server.process.send_signal(signal.SIGTERM)
    await eventually(lambda: server.containers() == [granted["container_id"]])
    with closing(server.docker()) as client:
        client.containers.get(granted["container_id"]).exec_run("touch /tmp/go")

    assert (await call)["output"] == "1\n"
    assert server.process.wait(120) == 0
    server.start()
    assert await api.post("/exec", "in flight", **body) == call.result()
    assert await api.sh(granted["lease_id"], COUNTED) == "2"


async def test_sigterm_cuts_off_a_call_after_the_grace_and_can_remove_everything(
    start_pool, plain_image
):
    server = start_pool("--grace", 0.5, "--on-exit", "remove", "--max-containers-per-node", 1)
    api = Api(server.url)
    lease_id = await api.lease(plain_image)
    call = api.begin("/exec", lease_id=lease_id, command=GATED)
    queued = api.begin("/allocate", image=plain_image)
    await api.runs_reach(lease_id, 1)
    await api.reaches(waiting=1)
    assert await asyncio.to_thread(server.terminate) == 0
    assert (await queued)["retryable"]
    with pytest.raises(httpx.TransportError):
        await call
    assert server.containers() == []
