"""A runtime on the real cluster, under the shipped role."""

import uuid
from contextlib import AsyncExitStack

import pytest

from pool_server.config.kubernetes import KubernetesSettings
from tests.kubernetes import cluster
from tests.kubernetes.kit import start
from tests.kubernetes.relay import Relay


@pytest.fixture(scope="session")
def image(request):
    """The plain image, on the cluster's node."""
    if not cluster.is_reachable():
        pytest.skip("needs a cluster: run `make test-kubernetes`")
    return cluster.load(request.getfixturevalue("plain_image"))


@pytest.fixture
async def connect(image):
    """Makes runtimes, each with a pool name of its own."""
    from pool_server.runtime.kubernetes.runtime import KubernetesRuntime

    defaults = {
        "kube_config": cluster.POOL_CREDENTIALS,
        "kube_pull_policy": "Never",
        "kube_network_probe": False,
        "kube_cpu_request": 0.01,
        "kube_memory_request": "16m",
    }
    async with AsyncExitStack() as stack:

        def make(**settings):
            name = f"test-{uuid.uuid4().hex[:12]}"
            settings = KubernetesSettings(**defaults | settings)
            made = KubernetesRuntime(settings, pool_name=name)
            stack.callback(cluster.remove_pods, name)
            stack.push_async_callback(made.close)
            return made

        yield make


@pytest.fixture
async def runtime(connect):
    return connect()


@pytest.fixture
async def pod(runtime, image):
    return await start(runtime, image)


@pytest.fixture
async def relay(image, tmp_path):
    async with Relay(tmp_path) as running:
        yield running
