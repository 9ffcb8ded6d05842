"""A state folder from before groups and labels still opens. Never edit its files: migrate."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from pool_client import SyncPool

STORED = Path(__file__).with_name("format-2")


def test_an_old_run_has_its_report_and_its_open_lease_goes_on(start_pool, plain_image):
    server = start_pool("--record-ttl", 1e10)  # Its records are as old as its files.
    pool = SyncPool(server.url)
    real = pool.request("POST", "/allocate", {"image": plain_image, "hide_future": False})
    server.kill()
    with closing(server.docker()) as client:
        container = client.api.inspect_container(real["container_id"])
    places = {"@POOL@": server.name, "@ROLLOUT@": container["Name"][1:]}
    shutil.rmtree(server.state_dir)
    server.state_dir.mkdir()
    for name in ("state", "records"):
        sql = (STORED / f"{name}.sql").read_text().replace("@IMAGE@", container["Image"])
        for place, value in places.items():
            sql = sql.replace(place, value)
        with closing(sqlite3.connect(server.state_dir / f"{name}.db")) as db:
            db.executescript(sql)

    server.start()

    def episodes():
        found = pool.request("GET", "/leases", params={"run": "old", "episodes": "true"})["leases"]
        assert len(found) == 5
        return {each["task"]: each for each in found}

    rewards = {task: each.get("reward") for task, each in episodes().items()}
    assert rewards == {"apart": 0, "submitted": 1, "empty": 0, "expired": None, "live": None}
    report = pool.request("GET", "/report", params={"run": "old"})
    assert [each["fault"] for each in report["faults"]] == ["lease_expired"]

    box = pool.attach(episodes()["live"]["lease_id"])
    assert box.exec("echo on").output == "on\n"
    box.submit("false", labels={"step": 1})
    live = episodes()["live"]
    assert (live["outcome"], live["labels"]) == ("patch_rejected", {"step": "1"})
