"""What the first release stored still opens. Never edit its files to make these pass: migrate."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.batch import kit
from tests.faults.kit import Api
from tests.support.waiting import eventually

STORED = Path(__file__).with_name("format-1")


async def test_live_leases_records_and_sessions_go_on(start_pool, plain_image):
    # Its records are as old as its files.
    server = start_pool("--tasks", STORED / "tasks.jsonl", "--record-ttl", 1e10)
    api, places = Api(server.url), {"@POOL@": server.name}
    real = await api.ok("/allocate_group", image=plain_image, count=3, hide_future=False)
    await api.sh(real["leases"][2]["lease_id"], "touch /hidden-test")
    server.kill()
    with closing(server.docker()) as client:
        for role, lease in zip(("ROLLOUT", "SESSION", "EVALUATION"), real["leases"], strict=True):
            container = client.api.inspect_container(lease["container_id"])
            places |= {f"@{role}@": container["Name"].lstrip("/"), "@IMAGE@": container["Image"]}
    shutil.rmtree(server.state_dir)
    server.state_dir.mkdir()
    for name in ("state", "records"):
        sql = (STORED / f"{name}.sql").read_text()
        for place, value in places.items():
            sql = sql.replace(place, value)
        with closing(sqlite3.connect(server.state_dir / f"{name}.db")) as db:
            db.executescript(sql)
    names = json.loads((STORED / "names.json").read_text())

    server.start()

    async def get(path):
        return (await api.send("GET", path)).json()

    outcomes = {e["instance_id"]: e["outcome"] for e in (await get("/evaluations"))["evaluations"]}
    assert outcomes == {"fixed": "resolved", "failed": "tests_failed", "cheat": "resolved"}
    events = (await get(f"/leases/{names['rollout']}"))["events"]
    assert events[-1]["output"] == "before the upgrade\n"

    asked = {"image": plain_image, "instance_id": "fixed", "run": "nightly"}
    assert (await api.ok("/allocate", "granted", **asked))["lease_id"] == names["rollout"]
    await api.ok("/exec", lease_id=names["rollout"], command="git apply", stdin=kit.NOOP)
    patch = (await api.ok("/diff", lease_id=names["rollout"]))["patch"]
    verdict = await api.ok("/evaluate", lease_id=names["rollout"], patch=patch, release=True)
    assert verdict["tests"]["FAIL_TO_PASS"]["failure"] == [kit.TEST_SUB]

    # The kill cut its evaluation short, so its container holds the tests.
    assert await api.sh(names["evaluation"], "ls /hidden-test 2>/dev/null; :") == ""
    await api.ok("/close", lease_id=names["evaluation"])

    step = await api.post("/openenv/step", session_id=names["session"], submit=True)
    assert (step["done"], step["state"]["step_count"]) == (True, 2)
    await eventually(lambda: not server.containers())


@pytest.mark.slow
def test_a_half_finished_batch_resumes_but_for_what_a_guard_would_change(tmp_path, server):
    shutil.copytree(STORED / "batch", out := tmp_path / "out")
    before = kit.results(out)
    inputs = ["--tasks", STORED / "tasks.jsonl", "--predictions", STORED / "predictions.jsonl"]
    done = kit.run("eval", *inputs, "--out", out, "--url", server.url, "--no-confirm")
    assert "Resuming: 2 of 4" in done.stderr
    assert kit.report(out)["resolved_ids"] == ["fixed", "later"]
    assert kit.report(out)["unresolved_ids"] == ["cheat", "failed"]
    assert kit.results(out)[: len(before)] == before
    # No pass was confirmed then, so by default only the failure stands.
    assert "Resuming: 1 of 4" in kit.run("eval", *inputs, "--out", out, "--url", server.url).stderr
