"""Why no pod starts, and whether to ask again."""

import pytest
from aiohttp import web

from pool_protocol.errors import (
    BadRequest,
    EngineUnavailable,
    ImageNotFound,
    PoolFull,
    RegistryUnavailable,
)
from pool_server.checkup import check_machine
from pool_server.config.settings import Settings
from tests.kubernetes import cluster
from tests.kubernetes.cluster import kubectl
from tests.kubernetes.kit import run, start
from tests.support.pools import free_port
from tests.support.waiting import eventually


async def test_an_image_without_bash_is_a_bad_request(runtime):
    with pytest.raises(BadRequest, match="needs bash"):
        await start(runtime, "localhost/pause:1")


async def test_a_full_quota_is_pool_full(connect, image):
    runtime = connect(kube_schedule_timeout=3)
    with cluster.applied("ResourceQuota", {"hard": {"pods": "0"}}):
        await eventually(lambda: "used" in kubectl("get", "resourcequota", "--output=yaml"))
        with pytest.raises(PoolFull, match="quota"):
            await start(runtime, image)


async def test_memory_past_the_namespace_limit_is_a_bad_request(runtime, image):
    limits = {"limits": [{"type": "Container", "max": {"memory": "128Mi"}}]}
    with cluster.applied("LimitRange", limits), pytest.raises(BadRequest, match="maximum memory"):
        await start(runtime, image)


@pytest.mark.slow
async def test_a_pod_that_fits_no_node_is_pool_full(connect, image):
    runtime = connect(kube_node_selector="gpu=none", kube_schedule_timeout=5)
    with pytest.raises(PoolFull, match="selector"):
        await start(runtime, image)


@pytest.mark.parametrize(
    ("status", "error"),
    [(404, ImageNotFound), (429, RegistryUnavailable), (None, RegistryUnavailable)],
)
async def test_a_failed_pull_says_whether_to_try_again(connect, status, error):
    async def answer(_):
        return web.Response(status=status)

    port = free_port()
    registry = web.ServerRunner(web.Server(answer))
    await registry.setup()
    if status:
        await web.TCPSite(registry, "127.0.0.1", port).start()
    try:
        with pytest.raises(error, match="task:1"):
            await start(connect(kube_pull_policy="IfNotPresent"), f"127.0.0.1:{port}/task:1")
    finally:
        await registry.cleanup()


async def test_a_role_that_is_missing_fails_the_ping_by_name(connect):
    with pytest.raises(EngineUnavailable, match='cannot get resource "pods"'):
        await connect(kube_namespace="default").ping()


async def test_a_capability_is_refused_for_good_until_the_namespace_allows_it(connect, image):
    runtime = connect(cap_add=["SYS_ADMIN"])
    with pytest.raises(BadRequest, match=r"SYS_ADMIN.*Drop --cap-add, or label the namespace"):
        await start(runtime, image)

    label = ["label", "--overwrite", "namespace/swe-pool"]
    kubectl(*label, "pod-security.kubernetes.io/enforce=privileged")
    try:
        pod = await start(runtime, image)
    finally:
        kubectl(*label, "pod-security.kubernetes.io/enforce=baseline")
    assert (await run(runtime, pod, "unshare --user true", "nobody"))[2] == 0


async def test_a_runtime_class_that_does_not_exist_is_a_bad_request(connect, image):
    with pytest.raises(BadRequest, match='RuntimeClass "absent" not found'):
        await start(connect(kube_runtime_class="absent"), image)


def test_doctor_names_a_pod_that_would_be_refused(image, tmp_path):
    def verdict(**more):
        settings = Settings(
            runtime="kubernetes", kube_config=cluster.POOL_CREDENTIALS, state_dir=tmp_path, **more
        )
        return next(found for found in check_machine(settings) if found.check == "pods")

    assert verdict().result == "ok"
    refused = verdict(cap_add=["SYS_ADMIN"])
    assert (refused.result, "--cap-add" in refused.found) == ("fail", True)
