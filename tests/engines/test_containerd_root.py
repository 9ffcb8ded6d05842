"""With the system's containerd, images and containers lie outside Docker's data folder."""

import json
import subprocess

import pytest

from pool_client import Pool
from tests.support.engines import PrivateEngine
from tests.support.waiting import wait_until


class WithItsOwnContainerd(PrivateEngine):
    def __init__(self, root):
        super().__init__(settings={"containerd": "/run/containerd/containerd.sock"})
        self._root = root

    def _make_namespaces(self):
        super()._make_namespaces()
        (config := self.folder / "containerd.toml").write_text(
            f"version = 2\nroot = {json.dumps(str(self._root))}\n"
            'disabled_plugins = ["io.containerd.grpc.v1.cri"]\n'
        )
        self.spawn("containerd", "--config", config)
        wait_until(lambda: "successfully booted" in self.log(), 120)


@pytest.mark.timeout(600)
async def test_the_disk_that_is_watched_is_containerds(
    root, cleanup, start_pool, slim_image, tmp_path
):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", tmp_path], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", tmp_path], check=True)
    engine = cleanup.enter_context(WithItsOwnContainerd(tmp_path))
    engine.load(slim_image)
    server = start_pool("--min-free-disk", "100m", engine=engine)
    async with Pool(server.url) as pool, pool.lease(slim_image) as box:
        assert 0 < server.metrics()['swe_pool_disk_free_bytes{disk="engine"}'] < 1 << 30
        result = await box.exec("for n in {1..6}; do fallocate -l 50M /tmp/$n; done; sleep 60")
        assert "disk limit of 256 MiB" in result.output
