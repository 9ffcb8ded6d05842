"""One machine's pool as several processes."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from pool_client import Pool, Unauthorized
from tests.grading.scripts import FIXED, RIGHT
from tests.support.pools import POOL_LABEL, PoolExited
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")]


def children(server):
    return Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()


def has_ended(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


async def test_the_processes_serve_as_one_pool_and_end_together(start_pool, plain_image):
    flags = "--processes", 2, "--max-containers-per-node", 3
    server = start_pool(*flags, env={"SWE_POOL_TOKEN": "secret"})
    pool = Pool(server.url, "secret")
    with pytest.raises(Unauthorized):
        await Pool(server.url).status()
    assert [node.max_containers for node in (await pool.status()).nodes] == [1, 2]
    boxes = [await pool.open(plain_image) for _ in range(3)]
    assert len({box.node_url for box in boxes}) == 2

    parts = children(server)
    assert len(parts) == 4
    server.kill()
    await eventually(lambda: all(map(has_ended, parts)))
    server.flags += ["--on-exit", "remove"]
    server.start()
    for box in boxes:
        assert (await box.exec("git apply", stdin=RIGHT)).returncode == 0
    assert (await boxes[0].submit(FIXED)).resolved
    for box in boxes:
        await box.close()

    os.kill(int(children(server)[-1]), signal.SIGKILL)
    await eventually(lambda: not server.alive)
    assert server.process.returncode == 1
    second = ["docker", "ps", "-aq", "--filter", f"label={POOL_LABEL}={server.name}-2"]
    assert not server.containers() and not subprocess.check_output(second)
    assert "Traceback" not in server.log()


def test_more_processes_than_cores_are_refused(start_pool):
    with pytest.raises(PoolExited, match="a core and a slot for each"):
        start_pool("--processes", os.cpu_count() + 1)
