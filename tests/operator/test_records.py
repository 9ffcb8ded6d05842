"""The records of a real pool, through its routes."""

import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from pool_client import BadRequest, FileNotFound, LeaseNotFound, SyncPool
from tests.operator.kit import READ_TOKEN, SCRIPT, SECRET, TARGET, TOKEN
from tests.support.pools import PoolExited
from tests.support.waiting import wait_until


def get(pool, path, **query):
    return pool.request("GET", path, params={name: str(value) for name, value in query.items()})


def listed(pool, **query):
    return [lease["lease_id"] for lease in get(pool, "/leases", **query)["leases"]]


def test_an_ended_lease_has_its_commands_patch_and_image(story):
    record = get(story.pool, f"/leases/{story.right}")
    lease = record["lease"]
    assert (lease["state"], lease["outcome"], lease["commands"]) == ("closed", "resolved", 1)
    assert lease["image_id"].startswith("sha256:")
    assert [event["kind"] for event in record["events"]] == ["allocate", "exec", "diff", "evaluate"]
    assert all(event["seconds"] > 0 for event in record["events"])
    assert "+right" in record["patch"]


def test_a_printed_patch_leads_to_its_verdict_in_another_lease(story):
    record = get(story.pool, f"/leases/{story.wrong}")
    assert (record["lease"]["outcome"], record["patch"]) == ("tests_failed", story.patch)
    verdict = get(story.pool, f"/evaluations/{record['lease']['evaluation_id']}")
    assert verdict["evaluation"]["lease_id"] == story.grader
    assert verdict["failed_tests"]["FAIL_TO_PASS"] == [TARGET]


def test_a_verdict_with_no_lease_reaches_only_rollouts_of_its_instance(story, plain_image):
    pool = story.pool
    with pool.lease(plain_image, instance_id="idle-1", run="idle") as box:
        patch = box.diff()
    pool.evaluate(patch, SCRIPT, image=plain_image, instance_id="idle-2")
    assert "outcome" not in get(pool, f"/leases/{box.lease_id}")["lease"]
    verdict = pool.evaluate(patch, SCRIPT, image=plain_image, instance_id="idle-1")
    lease = get(pool, f"/leases/{box.lease_id}")["lease"]
    assert (lease["outcome"], lease["evaluation_id"]) == ("patch_rejected", verdict.evaluation_id)


def test_listings_are_filtered_and_paged_newest_first(story):
    pool = story.pool
    assert listed(pool, instance_id="calc-") == [story.right, story.grader, story.wrong]
    assert listed(pool, run="first") == listed(pool, outcome="tests_failed", kind="rollout")
    assert listed(pool, run="first") == [story.wrong]
    assert listed(pool, instance_id="%") == listed(pool, run="' OR ''='") == []
    page = get(pool, "/leases", instance_id="calc-", limit=2)
    assert page["more"]
    assert listed(pool, instance_id="calc-", before=page["leases"][-1]["granted_at"]) == [
        story.wrong
    ]


def test_activity_counts_each_stage_and_verdict(story):
    for span in ("1h", "24h"):
        intervals = get(story.pool, "/activity", span=span)["intervals"]
        stages = {stage for each in intervals for stage in each["timings"]}
        assert stages == {"queue", "start", "exec", "diff", "evaluate"}
        assert sum(each["outcomes"].get("tests_failed", 0) for each in intervals) == 1


def test_no_variable_or_token_is_written_down(story):
    command = get(story.pool, f"/leases/{story.wrong}")["events"][1]
    assert command["output"] == "${API_KEY} ${ONCE} ${SWE_POOL_TOKEN}\n"
    stored = b"".join(path.read_bytes() for path in story.server.state_dir.glob("records.db*"))
    assert b"calc-1" in stored
    assert not [secret for secret in (SECRET, SECRET[::-1], TOKEN) if secret.encode() in stored]


@pytest.mark.parametrize("path", ["/leases", "/evaluations", "/activity", "/leases/{wrong}"])
def test_records_need_a_token_and_the_read_token_is_enough(story, path):
    path = path.format(wrong=story.wrong)
    assert httpx.get(story.server.url + path, trust_env=False).status_code == 401
    assert get(SyncPool(story.server.url, READ_TOKEN), path)["ok"]


def test_mistakes_are_named(story):
    with pytest.raises(LeaseNotFound, match="record-ttl"):
        get(story.pool, "/leases/nothing")
    with pytest.raises(FileNotFound, match="record-ttl"):
        get(story.pool, "/evaluations/nothing")
    for name, value in (("limit", 0), ("before", "nan"), ("state", "shut")):
        with pytest.raises(BadRequest, match=name):
            get(story.pool, "/leases", **{name: value})


@pytest.mark.slow
def test_records_outlive_a_crash_and_the_pool_outlives_its_records(start_pool, plain_image):
    server = start_pool()
    pool, path = SyncPool(server.url), server.state_dir / "records.db"
    box = pool.attach(pool.request("POST", "/allocate", {"image": plain_image})["lease_id"])

    def commands():
        events = get(pool, f"/leases/{box.lease_id}")["events"]
        return [event["text"] for event in events if event["kind"] == "exec"]

    box.exec("echo before")
    assert commands() == ["echo before"]
    server.restart()
    box.exec("echo after")
    assert commands() == ["echo before", "echo after"]

    shutil.rmtree(server.state_dir, ignore_errors=True)
    assert box.exec("echo alive").output == "alive\n"
    wait_until(lambda: path.exists() and listed(pool, state="open") == [box.lease_id])
    box.exec("echo anew")
    assert commands()[-1] == "echo anew"

    server.terminate()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(PoolExited, match=r"records\.db was written by a newer version"):
        server.start()
    assert path.read_bytes() == before
