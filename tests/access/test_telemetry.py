"""Logs and metrics are fit for machines to read, for days on end."""

import json
import os

import pytest

from tests.faults.kit import Api
from tests.support.waiting import eventually


async def test_logs_are_json_lines_that_name_the_lease_and_the_instance(server, plain_image):
    api, instance_id = Api(server.url), 'odd "name"\n{"event": "forged"}'
    lease_id = await api.lease(plain_image, instance_id=instance_id)
    assert await api.code("/exec", "logged", lease_id=lease_id, command="", cwd="/nowhere")
    await api.ok("/evaluate", lease_id=lease_id, patch="", eval_script="true")
    await api.ok("/close", lease_id=lease_id)

    def its_lines():
        lines = [json.loads(line) for line in server.log().split("\n")[:-1]]
        assert all({"event", "level", "timestamp"} <= line.keys() for line in lines)
        its = [line for line in lines if line.get("lease_id") == lease_id]
        return its if its and its[-1]["event"] == "lease closed" else None

    lines = await eventually(its_lines)
    events = [line["event"] for line in lines]
    assert events == ["lease granted", "call refused", "evaluated", "lease closed"]
    assert {line["instance_id"] for line in lines} == {instance_id}


@pytest.mark.slow
async def test_a_log_that_nobody_reads_holds_up_neither_calls_nor_the_exit(start_pool, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    server = start_pool(prefix=["bash", "-c", 'unset PYTHONUNBUFFERED; exec "$@" 2<>"$0"', pipe])
    api = Api(server.url)
    for _ in range(300):  # More than a pipe holds.
        assert await api.code("/heartbeat", lease_id="x" * 200) == "lease_not_found"
    assert server.terminate() == 0


async def test_metrics_have_our_prefix_and_every_series_from_the_start(start_pool, plain_image):
    server = start_pool()
    api, before = Api(server.url), server.metrics()
    assert before["swe_pool_leases"] == 0
    lease_id = await api.lease(plain_image, instance_id="one", run="two")
    assert server.metrics()["swe_pool_leases"] == 1
    await api.post("/exec", lease_id=lease_id, command="false")
    await api.post("/exec", lease_id="unknown", command="true")
    await api.post("/evaluate", lease_id=lease_id, patch="prose", eval_script="true")
    for path in ("/nowhere", f"/leases/{lease_id}", "/evaluations/unknown/log"):
        await api.send("GET", path)
    await api.ok("/close", lease_id=lease_id)

    after = server.metrics()
    assert after.keys() == before.keys()
    assert all(name.startswith("swe_pool_") for name in after)
    assert after["swe_pool_leases"] == 0
    for name in (
        'commands_total{result="failed"}',
        'errors_total{code="lease_not_found"}',
        'evaluations_total{graded_by="exit_code",outcome="patch_rejected"}',
        'leases_ended_total{reason="closed"}',
        'request_seconds_count{operation="allocate"}',
    ):
        assert after[f"swe_pool_{name}"] == 1, name
