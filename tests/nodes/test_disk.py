"""No lease can fill the node's disk."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from pool_client import BadRequest, Outcome, Pool
from pool_server.background import Background
from pool_server.config.node import PoolSettings
from pool_server.pool.disk_watch import DiskWatch
from pool_server.runtime import Room
from pool_server.runtime.usage import FILE_COST, bytes_used
from tests.grading.scripts import FIXED, returning
from tests.support import images
from tests.support.waiting import eventually

slow = pytest.mark.slow
MIB = 1 << 20
# Each holds twice the limit of 32 MiB in small parts, and then waits to be stopped.
WRITERS = {
    "files": "for n in {1..8}; do head -c 8M /dev/zero >/tmp/$n; done",
    "volume": "for n in {1..8}; do fallocate -l 8M /data/$n; done",
    "deleted": "for n in {1..8}; do exec {fd}>/tmp/f; rm /tmp/f; head -c 8M /dev/zero >&$fd; done",
    "named like memory": "for n in {1..8}; do exec {fd}>/SYSV; rm /SYSV\n"
    "head -c 8M /dev/zero >&$fd; done",
    "hosts": "for f in /etc/{hosts,hostname,resolv.conf}; do head -c 22M /dev/zero >>$f; done",
}


@pytest.fixture(scope="module")
def volume_image():
    return images.derive(
        "disk-volume", "RUN mkdir /data && fallocate -l 40M /data/own\nVOLUME /data"
    )


async def test_a_lease_at_its_limit_is_told_and_forfeits_while_others_go_on(
    start_pool, plain_image
):
    server = start_pool("--disk", "32m", "--max-disk", "1g")
    async with Pool(server.url) as pool:
        async with pool.lease(plain_image, disk="1g") as other, pool.lease(plain_image) as box:
            assert (await other.exec(WRITERS["files"])).returncode == 0
            result = await box.exec("yes >/tmp/big")
            assert (result.returncode, result.out_of_disk) == (126, True)
            assert "disk limit of 32 MiB" in result.output
            assert server.containers() == [other.container_id]

            await asyncio.to_thread(server.restart)
            assert (await box.exec("true")).out_of_disk
            assert (await other.exec("cat /tmp/8 | wc -c")).output == f"{8 * MIB}\n"
            assert (await box.submit(eval_script=FIXED)).outcome is Outcome.FORFEITED
        for disk in ("1k", "2g"):
            with pytest.raises(BadRequest, match="--max-disk"):
                await pool.lease(plain_image, disk=disk).__aenter__()


@slow
@pytest.mark.parametrize("writer", WRITERS)
async def test_every_place_that_a_lease_can_write_counts(pool, volume_image, writer):
    async with pool.lease(volume_image, disk="32m", network="bridge") as box:
        within = "for n in {1..9}; do head -c 20M /dev/zero >/data/f; sleep 0.1; rm /data/f; done"
        assert (await box.exec(within)).returncode == 0
        assert (await box.exec(f"{WRITERS[writer]}; sleep 60")).out_of_disk


@slow
async def test_a_background_job_is_stopped_between_commands(server, pool, plain_image):
    async with pool.lease(plain_image, disk="32m") as box:
        await box.exec(f"(sleep 1; {WRITERS['files']}) &")
        await eventually(lambda: box.container_id not in server.containers())
        assert (await box.exec("true")).out_of_disk


@slow
async def test_a_patch_that_fills_the_disk_has_crashed(pool, plain_image):
    patch = returning("__import__('os').system('yes >/tmp/big') * 0 + a + b")
    script = "python3 -c 'import calc; calc.add(1, 2)' && ! git diff --quiet"
    verdict = await pool.evaluate(image=plain_image, patch=patch, eval_script=script, disk="32m")
    assert (verdict.outcome, verdict.reward) == (Outcome.CRASHED, 0)
    assert "disk limit" in verdict.error


@slow
@pytest.mark.parametrize("step", ["setup", "prepare"])
async def test_a_script_that_needs_more_disk_is_refused(pool, slim_image, step):
    with pytest.raises(BadRequest, match="disk: too little"):
        await pool.lease(slim_image, disk="32m", **{step: "yes >/tmp/big"}).__aenter__()


async def test_idle_leases_are_measured_only_when_the_disk_has_gained_enough():
    disk = SimpleNamespace(taken=0, measured=0)

    async def room():
        return Room(1 << 40, 1 << 39, disk.taken)

    async def used(name, limit):
        disk.measured += 1
        return 0

    disk.room, disk.used, background = room, used, Background()
    watch = DiskWatch(SimpleNamespace(disk=disk), PoolSettings(), background)
    await watch.sample()
    for number in range(500):
        watch.open(str(number), 1000 * MIB, lambda: True, pytest.fail, new=True)
    for taken, measured in ((499, 0), (0, 0), (1, 500), (2, 500)):
        disk.taken = taken * MIB
        await watch.look()
        await background.finish()
        assert disk.measured == measured


def test_usage_counts_blocks_once_at_any_depth_and_follows_no_link(tmp_path):
    (tmp_path / "outside").write_bytes(bytes(4 * MIB))
    (top := tmp_path / "top").mkdir()
    (top / "link").symlink_to(tmp_path)
    (top / "file").write_bytes(bytes(MIB))
    (top / "twin").hardlink_to(top / "file")
    with (top / "sparse").open("w") as sparse:
        sparse.truncate(1 << 30)
    folder = os.open(top, os.O_RDONLY)
    for _ in range(30):  # Longer than any path may be.
        os.mkdir("d" * 200, dir_fd=folder)
        above, folder = folder, os.open("d" * 200, os.O_RDONLY, dir_fd=folder)
        os.close(above)
    os.close(os.open("empty", os.O_CREAT, dir_fd=folder))
    os.close(folder)
    assert bytes_used([str(top)], limit=1 << 40) == MIB + 34 * FILE_COST
    assert bytes_used([str(top)], since=2**40, limit=1 << 40) == 0
