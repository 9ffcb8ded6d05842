"""Nodes that share a home folder."""

import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pool_client import SyncPool
from pool_protocol.state_home import derived_pool_name
from pool_server.config.settings import Settings
from pool_server.pool.store import Store
from tests.support.pools import PoolExited

OLD_STATE = Path(__file__).parents[1] / "upgrade/format-1/state.sql"


@pytest.fixture
def on_host(tmp_path, monkeypatch):
    """Gives the default state folder of a host of that name."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def folder(host, **settings):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return Settings(**settings).state_dir

    return folder


def write_as_the_first_release(folder, pool_name):
    """Left open, so that its rows are still in the log, as after a crash."""
    folder.mkdir()
    db = sqlite3.connect(folder / "state.db")
    db.execute("PRAGMA journal_mode = WAL")
    db.executescript(OLD_STATE.read_text())
    with db:
        db.execute("REPLACE INTO meta VALUES ('pool_name', ?)", (pool_name,))
    return db


async def test_two_hosts_get_two_folders_and_two_pools(on_host):
    stores = [Store(on_host(host), None) for host in ("node1", "node2")]
    assert len({each.folder for each in stores}) == len({each.pool_name for each in stores}) == 2
    for store in stores:
        await store.close()


@pytest.mark.parametrize("crashed", [False, True])
async def test_the_old_folder_stays_with_the_host_that_wrote_it(on_host, tmp_path, crashed):
    on_host("node1")
    name = derived_pool_name(old := tmp_path / "swe-pool")
    with closing(write_as_the_first_release(old, name)) as db:
        if not crashed:
            db.close()
        assert (on_host("node2") != old, on_host("node1")) == (True, old)
    store = Store(old, None)
    assert store.pool_name == name and await store.execute("SELECT 1 FROM leases")
    await store.close()
    assert (on_host("node2") != old, on_host("node1")) == (True, old)


async def test_an_old_folder_of_a_named_pool_goes_to_one_host_with_that_name(on_host, tmp_path):
    write_as_the_first_release(old := tmp_path / "swe-pool", "rack10").close()
    assert old not in (on_host("node2"), on_host("node2", pool_name="rack1"))
    await Store(on_host("node1", pool_name="rack10"), "rack10").close()
    assert on_host("node1") == old != on_host("node2", pool_name="rack10")


@pytest.mark.slow
def test_on_a_network_file_system_with_local_locks_a_second_host_is_refused(
    start_pool, plain_image
):
    # No network file system can be mounted here, so every kind counts as one.
    shared = {
        "pool_server.state_folder.NETWORK_KINDS": ("",),
        "pool_server.state_folder.SILENCE": 8,
    }
    first = start_pool(constants=shared)
    with SyncPool(first.url).lease(plain_image) as box:
        assert not list(first.state_dir.glob("*-shm"))
        (first.state_dir / "lock").unlink()  # The second server's lock then meets no other.
        (first.state_dir / "host").write_text("node1\nanother boot\n")
        with pytest.raises(PoolExited, match="another server on node1"):
            start_pool("--state-dir", first.state_dir, constants=shared)
        first.restart()  # As another host, after a crash.
        assert box.exec("echo kept").output == "kept\n"
