"""Disk limits on each kind of storage, on a disk that a lease fills in a moment."""

import subprocess
from functools import partial

import pytest

from pool_client import Outcome, Pool, PoolFull
from tests.grading.scripts import FIXED, RIGHT

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def small_disk(root, cleanup, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "tmpfs", tmp_path], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", tmp_path], check=True)
    return str(tmp_path / "data")


@pytest.mark.parametrize("driver", ["overlayfs", "overlay2", "vfs"])
async def test_the_default_limit_saves_a_small_disk_from_a_fast_writer(
    small_disk, start_engine, start_pool, slim_image, driver
):
    features = {"containerd-snapshotter": driver == "overlayfs"}
    settings = {"data-root": small_disk, "storage-driver": driver, "features": features}
    engine = start_engine(settings=settings)
    engine.load(slim_image)
    server = start_pool("--min-free-disk", "400m", "--eval-network", "none", engine=engine)
    async with Pool(server.url) as pool, pool.lease(slim_image) as other:
        async with pool.lease(slim_image) as box:
            result = await box.exec("for ((n = 0; ; n++)); do fallocate -l 50M /tmp/$n; done 2>&-")
            assert result.out_of_disk
        async with pool.lease(slim_image, disk="100g") as box:
            result = await box.exec("while head -c 20M /dev/zero >>/tmp/f; do sleep 0.05; done")
            assert result.out_of_disk
            assert "the node's disk ran out" in result.output
        assert (await other.exec("head -c 50M /dev/zero >/tmp/f")).returncode == 0
        assert (await other.evaluate(RIGHT, FIXED, confirm=False)).resolved


async def test_a_run_that_fills_the_node_within_its_limit_is_blamed_only_on_its_patch(
    small_disk, start_engine, start_pool, slim_image
):
    engine = start_engine(settings={"data-root": small_disk})
    engine.load(slim_image)
    flags = ("--min-free-disk", "3g", "--disk", "100g", "--eval-network", "none")
    fill = "for n in {1..25}; do fallocate -l 100M /tmp/$n; done; sleep 60"
    async with Pool(start_pool(*flags, engine=engine).url, patience=0) as pool:
        grade = partial(pool.evaluate, RIGHT, image=slim_image, allow_empty_patch=True)
        assert (await grade(f"{FIXED} || exit; {fill}")).outcome is Outcome.CRASHED
        with pytest.raises(PoolFull, match="too little disk for the task"):
            await grade(fill)
