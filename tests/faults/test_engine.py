"""A private engine stops, hangs and comes back."""

import asyncio
import subprocess

import pytest

from tests.faults.engine_proxy import LateCreate
from tests.faults.kit import COUNTED, GATED, Api
from tests.grading.scripts import FIXED, RIGHT
from tests.support.waiting import eventually


async def health_becomes(api, status):
    async def reached():
        return (await api.send("GET", "/healthz")).status_code == status

    await eventually(reached, 120, f"/healthz to give {status}")


@pytest.mark.slow
async def test_an_engine_restart_loses_containers_and_the_pool_recovers(
    start_engine, start_pool, plain_image
):
    engine = start_engine(plain_image)
    server = start_pool(engine=engine)
    api = Api(server.url)
    lost, closed = await api.lease(plain_image), await api.lease(plain_image)
    await asyncio.to_thread(engine.stop)

    await health_becomes(api, 503)
    assert server.metrics()["swe_pool_engine_up"] == 0
    refused = await api.post("/allocate", "again", image=plain_image)
    assert refused["code"] == "engine_unavailable" and refused["retryable"]
    assert engine.host in refused["error"]
    await api.ok("/close", lease_id=closed)
    await eventually(lambda: server.metrics()['swe_pool_engine_errors_total{call="remove"}'] >= 2)
    # Trainers score an error from any of these as a failed patch.
    waiting = [
        api.begin("/allocate", image=plain_image, instance_id="task__eval"),
        api.begin("/evaluate", image=plain_image, patch=RIGHT, eval_script=FIXED),
        api.begin("/evaluate", lease_id=lost, patch=RIGHT, eval_script=FIXED),
    ]
    await asyncio.to_thread(engine.start)

    for_evaluation, *verdicts = await asyncio.gather(*waiting)
    assert [verdict.get("outcome") for verdict in verdicts] == ["resolved"] * 2, verdicts
    await health_becomes(api, 200)
    granted = await api.ok("/allocate", "again", image=plain_image)
    await api.ok("/close", lease_id=lost)
    left = {for_evaluation["container_id"], granted["container_id"]}
    await eventually(lambda: set(server.containers()) == left)
    await api.reaches(active_containers=2)

    await asyncio.to_thread(engine.restart)
    await api.reaches(active_containers=0)
    assert await api.code("/heartbeat", lease_id=granted["lease_id"]) == "container_lost"
    assert server.containers() == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stop", pytest.param("kill", marks=pytest.mark.slow)])
async def test_with_live_restore_leases_outlive_the_engine_and_the_server_together(
    start_engine, start_pool, plain_image, how
):
    engine = start_engine(plain_image, live_restore=True)
    server = start_pool(engine=engine)
    api = Api(server.url)
    lease_id = await api.lease(plain_image)
    await api.sh(lease_id, "sed -i 's/a + b/b + a/' calc.py; sleep 1000 &")
    cut = api.begin("/exec", "cut", lease_id=lease_id, command=GATED)
    await api.runs_reach(lease_id, 1)
    await asyncio.to_thread(getattr(engine, how))

    assert (await cut)["code"] == "outcome_unknown"
    server.restart()  # With no engine to ask, it must keep its leases.
    await health_becomes(api, 503)
    refused = await api.code("/exec", "refused", lease_id=lease_id, command=COUNTED)
    assert refused == "engine_unavailable"
    await api.ok("/heartbeat", lease_id=lease_id)
    diff = api.begin("/diff", lease_id=lease_id)
    await asyncio.to_thread(engine.start)

    assert "b + a" in (await diff)["patch"]
    assert await api.code("/exec", "cut", lease_id=lease_id, command=GATED) == "outcome_unknown"
    assert (await api.ok("/exec", "refused", lease_id=lease_id, command=COUNTED))["output"] == "2\n"
    await api.sh(lease_id, "pgrep --full --exact 'sleep 1000'")


async def test_an_outage_past_the_patience_is_an_error_and_never_a_verdict(start_pool, tmp_path):
    api = Api(start_pool("--outage-patience", 0.5, "--docker-host", f"unix://{tmp_path}/none").url)
    reply = await api.post("/evaluate", image="any", patch=RIGHT, eval_script=FIXED)
    assert reply["code"] == "engine_unavailable" and "resolved" not in reply


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_a_hung_engine_fails_health_and_is_never_a_timeout_verdict(
    start_engine, start_pool, plain_image
):
    engine = start_engine(plain_image)
    server = start_pool(engine=engine)
    api = Api(server.url)
    graded, kept, closed = [await api.lease(plain_image) for _ in range(3)]
    body = {"lease_id": kept, "command": "echo >>/tmp/runs; sleep 4", "timeout": 8}
    command = api.begin("/exec", "in flight", **body)
    await api.runs_reach(kept, 1)
    asked = {"patch": RIGHT, "eval_script": f"sleep 4.01; {FIXED}", "allow_empty_patch": True}
    verdict = api.begin("/evaluate", lease_id=graded, timeout=8, **asked)
    await eventually(lambda: subprocess.run(["pgrep", "-fx", "sleep 4.01"]).returncode == 0)
    engine.freeze()

    await api.ok("/close", lease_id=closed)
    await health_becomes(api, 503)
    assert await api.code("/allocate", image=plain_image) == "engine_unavailable"
    assert await api.code("/exec", lease_id=kept, command=COUNTED) == "engine_unavailable"
    await api.ok("/heartbeat", lease_id=kept)
    await asyncio.sleep(20)  # Past the script's timeout, and the pool's own limit on top of it.
    engine.thaw()

    assert (await verdict).get("outcome") == "resolved", verdict.result()
    assert await command == await api.post("/exec", "in flight", **body)
    assert await api.sh(kept, COUNTED) == "2"
    await api.reaches(healthy=True, active_containers=2)
    assert len(server.containers()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("hang_up", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.timeout(400)
async def test_a_create_that_fails_but_goes_through_is_found_and_removed(
    start_engine, start_pool, cleanup, plain_image, hang_up
):
    engine = start_engine(plain_image)
    proxy = cleanup.enter_context(LateCreate(engine, hang_up))
    server = start_pool("--docker-host", proxy.host, engine=engine)
    api = Api(server.url)
    assert await api.code("/allocate", image=plain_image) == "engine_unavailable"
    await api.reaches(active_containers=0)  # The removal by name has come, and found nothing.
    assert b"201" in proxy.deliver()
    await eventually(lambda: server.metrics()["swe_pool_orphans_removed_total"] == 1)
    await eventually(lambda: not server.containers())
    assert await api.sh(await api.lease(plain_image), "echo fine") == "fine"
