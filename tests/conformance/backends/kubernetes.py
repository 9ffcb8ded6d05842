"""The cluster of tests/kubernetes/cluster.sh, under the shipped role."""

from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.kubernetes import cluster


class KubernetesBackend:
    # With cgroup v2, the kubelet has the kernel kill all of a container's processes together.
    kills_whole_containers = Path("/sys/fs/cgroup/cgroup.controllers").exists()
    can_become_root = False
    has_allow_lists = False
    can_copy = False

    def pool(self, *flags):
        return cluster.KubernetesPool(*flags)

    def provide(self, image):
        return cluster.load(image)

    def volumes(self, container_id=None):
        return None


@contextmanager
def backend():
    if not cluster.is_reachable():
        pytest.exit("there is no cluster: run `make test-kubernetes`", returncode=4)
    yield KubernetesBackend()
