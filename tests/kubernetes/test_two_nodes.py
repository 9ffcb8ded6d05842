"""One pool over two kubelets, one of which is drained and then dies."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from pool_client import ContainerLost, EngineUnavailable, Pool
from tests.batch import kit
from tests.kubernetes import cluster
from tests.kubernetes.cluster import KubernetesPool, kubectl
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def server(image):
    with cluster.second_node(image), KubernetesPool() as process:
        try:
            yield process
        finally:
            kubectl("uncordon", "localhost")


def node_of(server, box):
    return kubectl("get", "pod", server.pod_of(box), "--output=jsonpath={.spec.nodeName}")


async def grading_on(server, node):
    """The name of a pod on that node whose script has begun."""

    def found():
        for pod in server.pods():
            name, ending = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
            up = pod["status"]["phase"] == "Running" and not ending
            there = up and pod["spec"]["nodeName"] == node
            if there and "began" in kubectl("exec", name, "--", "ls", "/"):
                return name
        return None

    return await eventually(lambda: asyncio.to_thread(found), timeout=400)


def evaluate(pool, image):
    script = "touch /began; until [[ -e /go ]]; do sleep 0.2; done"
    return asyncio.create_task(pool.evaluate("", script, image=image, allow_empty_patch=True))


async def test_work_on_one_node_is_graded_on_the_other_and_a_drain_is_no_verdict(server, image):
    pool = Pool(server.url)
    async with pool.lease(image) as box:
        here = node_of(server, box)
        there = "second" if here == "localhost" else "localhost"
        await box.exec("git apply", stdin=kit.FIX)
        kubectl("cordon", here)
        lists = {"FAIL_TO_PASS": [kit.TEST_SUB], "log_parser": "parse_log_pytest"}
        assert (await box.submit(kit.script(), confirm=False, **lists)).resolved

    grading = evaluate(pool, image)
    await grading_on(server, there)
    kubectl("uncordon", here)
    await asyncio.to_thread(kubectl, "drain", there, "--force", "--delete-emptydir-data")
    kubectl("exec", await grading_on(server, here), "--", "touch", "/go")
    assert (await grading).resolved


async def test_a_node_that_dies_costs_its_own_leases_and_no_verdict(server, image):
    pool = Pool(server.url)
    async with AsyncExitStack() as stack:
        kubectl("cordon", "second")
        kept = await stack.enter_async_context(pool.lease(image))
        kubectl("uncordon", "second")
        kubectl("cordon", "localhost")
        lost = await stack.enter_async_context(Pool(server.url, patience=0).lease(image))
        lost_pod, grading = server.pod_of(lost), evaluate(pool, image)
        await grading_on(server, "second")
        kubectl("uncordon", "localhost")

        await asyncio.to_thread(cluster.kill_second_node)

        assert (await kept.exec("echo on")).output == "on\n"
        kubectl("exec", await grading_on(server, "localhost"), "--", "touch", "/go")
        assert (await grading).resolved
        with pytest.raises(EngineUnavailable):  # The node may yet come back.
            await lost.exec("true")

        kubectl("delete", "node", "second")
        await eventually(lambda: lost_pod not in kubectl("get", "pods"), timeout=200)
        with pytest.raises(ContainerLost):
            await lost.exec("true")
    await eventually(lambda: not server.containers(), timeout=200)
