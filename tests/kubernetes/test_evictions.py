"""A pod that ends says whether the cluster or its own processes ended it."""

import pytest

from pool_protocol.errors import (
    ContainerLost,
)
from tests.kubernetes import cluster
from tests.kubernetes.kit import MIB, run, start
from tests.support.waiting import eventually


async def test_a_drained_pod_is_evicted(runtime, pod):
    stream = await runtime.open_stream(pod, ["cat"], None)
    cluster.evict(pod)
    state = await eventually(lambda: _stopped(runtime, pod))
    assert ("evicted" in state.reason, state.out_of_memory) == (True, False)
    with pytest.raises(ContainerLost, match="evicted"):
        await runtime.open_stream(pod, ["true"], None)
    await eventually(lambda: stream.closed)


@pytest.mark.slow
async def test_an_eviction_is_still_named_once_its_pod_is_gone(runtime, pod):
    async def gone():
        return not await runtime.containers()

    cluster.evict(pod)
    await eventually(gone)
    assert "evicted" in (await runtime.inspect(pod)).reason
    with pytest.raises(ContainerLost, match="evicted"):
        await runtime.open_stream(pod, ["true"], None)


async def _stopped(runtime, pod):
    state = await runtime.inspect(pod)
    return state if state and not state.running else None


@pytest.mark.slow
async def test_an_eviction_by_the_node_shows_as_soon_as_the_stream_ends(runtime, image):
    pod = await start(runtime, image, disk=MIB)
    # The child that dies for memory leaves a mark on the container, which must not be believed.
    await run(runtime, pod, "tail /dev/zero; head -c 9M /dev/zero >/big; sleep 170")
    state = await runtime.inspect(pod)
    assert (state.running, "evicted" in state.reason, state.out_of_memory) == (False, True, False)
    assert state.out_of_disk


async def test_a_pod_killed_for_its_memory_says_so_as_soon_as_the_stream_ends(runtime, image):
    hog = "until [[ -e /go ]]; do sleep 0.1; done; exec tail /dev/zero"
    pod = await start(runtime, image, ["bash", "-c", hog])
    await run(runtime, pod, "touch /go; sleep 170")
    state = await runtime.inspect(pod)
    assert (state.running, state.out_of_memory) == (False, True)
