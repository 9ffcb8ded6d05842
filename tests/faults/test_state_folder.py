"""The state folder is deleted, full, damaged, in use, or from another version."""

import asyncio
import errno
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from pool_server.pool.store import FORMAT_VERSION, Store
from tests.faults.kit import COUNTED, Api
from tests.grading.scripts import FIXED, RIGHT
from tests.support.pools import PoolExited
from tests.support.waiting import eventually


def refusal(start):
    with pytest.raises(PoolExited) as exited:
        start()
    assert exited.value.returncode == 1 and "Traceback" not in exited.value.log
    return exited.value.log.splitlines()[-1]


@pytest.fixture
def small_disk(root, cleanup, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", tmp_path], check=True)
    return tmp_path


def fill(path):
    with pytest.raises(OSError) as full, path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


@pytest.mark.slow
async def test_a_deleted_folder_is_written_again_or_else_its_containers_are_removed(
    start_pool, plain_image
):
    # The name comes from the folder's path, so it needs nothing that was in the folder.
    server = start_pool(env={"SWE_POOL_POOL_NAME": ""})
    with closing(sqlite3.connect(server.state_dir / "state.db")) as db:
        (server.name,) = db.execute("SELECT value FROM meta WHERE name = 'pool_name'").fetchone()
    api = Api(server.url)
    body = {"lease_id": await api.lease(plain_image), "command": COUNTED}
    first = await api.ok("/exec", "key", **body)
    server.state_dir.rename(server.folder / "gone")
    shutil.rmtree(server.folder / "gone")
    await eventually((server.state_dir / "state.db").exists)
    await eventually(lambda: "the state folder was deleted" in server.log())
    assert (await api.ok("/evaluate", **body, patch=RIGHT, eval_script=FIXED))["resolved"]
    server.restart()
    assert await api.post("/exec", "key", **body) == first
    assert (await api.ok("/exec", **body))["output"] == "2\n"
    await eventually(lambda: len(server.containers()) == 1)  # The evaluation's goes.

    server.kill()
    shutil.rmtree(server.state_dir)
    assert len(server.containers()) == 1
    server.start()
    await eventually(lambda: not server.containers())
    assert "removing a container that has no lease" in server.log()
    assert await api.code("/exec", **body) == "lease_not_found"


@pytest.mark.slow
async def test_a_full_folder_refuses_what_it_cannot_record_and_recovers(
    start_pool, small_disk, plain_image
):
    server = start_pool("--state-dir", small_disk / "state")
    api = Api(server.url)
    kept, closed = await api.ok("/allocate", image=plain_image), await api.lease(plain_image)
    body = {"lease_id": kept["lease_id"], "command": COUNTED}
    fill(small_disk / "filler")

    for path, asked in [
        ("/exec", body),
        ("/allocate", {"image": plain_image}),
        ("/evaluate", body | {"patch": RIGHT, "eval_script": FIXED}),
    ]:
        reply = await api.post(path, path, **asked)
        assert reply.get("code") == "pool_full" and str(small_disk) in reply["error"], reply
    assert str(small_disk) in (await api.send("GET", "/healthz")).json()["error"]
    await api.ok("/heartbeat", **body)
    assert (await api.ok("/exec", **body))["output"] == "1\n"  # With no key, nothing is written.
    await api.ok("/close", lease_id=closed)
    await eventually(lambda: server.containers() == [kept["container_id"]])

    (small_disk / "filler").unlink()
    assert (await api.ok("/exec", "/exec", **body))["output"] == "2\n"
    server.restart()
    assert (await api.ok("/exec", **body))["output"] == "3\n"
    await api.reaches(leases=1, active_containers=1)
    assert "Traceback" not in server.log()


@pytest.mark.slow
async def test_old_logs_give_way_and_no_log_fills_the_disk(start_pool, small_disk, plain_image):
    server = start_pool("--state-dir", small_disk / "state")
    api, logs = Api(server.url), small_disk / "state/evaluations"

    async def grade(megabytes):
        script = f"yes | head -c {megabytes}M; {FIXED}"
        return await api.post(
            "/evaluate", image=plain_image, patch=RIGHT, eval_script=script, allow_empty_patch=True
        )

    first, second = await grade(3), await grade(3)
    assert first["resolved"] and second["resolved"]
    assert [log.stem for log in logs.iterdir()] == [second["evaluation_id"]]
    assert (await grade(20))["code"] == "pool_full"
    assert list(logs.iterdir()) == []
    assert (await api.send("GET", "/healthz")).status_code == 200
    assert (await grade(1))["resolved"]


async def test_a_folder_that_cannot_be_used_is_refused_and_left_as_it_is(start_pool, plain_image):
    server = start_pool()
    api, database = Api(server.url), server.state_dir / "state.db"
    lease_id = await api.lease(plain_image)
    assert "another server" in refusal(lambda: start_pool("--state-dir", server.state_dir))
    server.terminate()
    renamed = refusal(lambda: start_pool("--state-dir", server.state_dir, "--pool-name", "new"))
    assert "would strand" in renamed
    good = database.read_bytes()

    for damage, message in [
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "newer version"),
        (None, "not a database"),
    ]:
        if damage:
            with closing(sqlite3.connect(database)) as db:
                db.execute(damage)
        else:
            database.write_bytes(b"somebody else's file\n" * 100)
        before = database.read_bytes()
        said = refusal(server.start)
        assert message in said and str(server.state_dir) in said
        assert database.read_bytes() == before

    database.write_bytes(good)
    server.start()
    assert await api.sh(lease_id, "echo alive") == "alive"


@pytest.mark.slow
async def test_a_folder_of_format_1_opens_with_its_leases_and_replies(start_pool, plain_image):
    """Never edit the fixture to make this pass: folders like it are out there. Migrate them."""
    server = start_pool()
    api = Api(server.url)
    real = await api.ok("/allocate", image=plain_image)
    server.kill()
    shutil.rmtree(server.state_dir)
    server.state_dir.mkdir()
    with closing(server.docker()) as client:
        container = client.api.inspect_container(real["container_id"])
    sql = Path(__file__).with_name("state-format-1.sql").read_text()
    for name, value in {
        "@POOL@": server.name,
        "@CONTAINER@": container["Name"].lstrip("/"),
        "@IMAGE@": container["Image"],
        "@NOW@": str(time.time()),
    }.items():
        sql = sql.replace(name, value)
    with closing(sqlite3.connect(server.state_dir / "state.db")) as db:
        db.executescript(sql)

    server.start()

    body = {"lease_id": "a" * 24, "command": "echo ran"}
    assert await api.sh(body["lease_id"], "echo $COLOUR; echo new >notes") == "blue"
    assert "+new" in (await api.ok("/diff", **body))["patch"]
    assert (await api.ok("/exec", "answered", **body))["duration"] == 0.125
    assert await api.code("/exec", "cut", **body) == "outcome_unknown"
    for letter, code in {
        "b": "lease_not_found",
        "c": "lease_expired",
        "d": "container_lost",
    }.items():
        assert await api.code("/heartbeat", lease_id=letter * 24) == code
    assert (await api.ok("/evaluate", lease_id="d" * 24, patch=RIGHT, eval_script=FIXED))[
        "resolved"
    ]
    assert (await api.ok("/close", run="nightly"))["closed"] == 1
    await eventually(lambda: not server.containers())


async def test_writes_that_crowd_each_other_all_land(tmp_path):
    store, insert = Store(tmp_path, "crowded"), "REPLACE INTO leases VALUES (?, ?, NULL)"

    async def write(writer):
        for turn in range(1000):
            rows = [(f"{writer} {turn} {half}", "{}") for half in (1, 2)]
            await store.run(lambda db, rows=rows: db.executemany(insert, rows))

    await asyncio.gather(*map(write, range(8)))
    assert await store.execute("SELECT count(*) FROM leases") == [(16_000,)]
    await store.close()
