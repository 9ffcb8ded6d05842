"""The way to the API server breaks, or falls silent."""

import asyncio

import pytest

from pool_protocol.errors import (
    EngineUnavailable,
)
from pool_server.runtime.kubernetes import stream as stream_module
from tests.kubernetes.cluster import kubectl
from tests.kubernetes.kit import drain, start
from tests.support.waiting import eventually


async def test_an_outage_is_never_taken_for_news_of_a_pod(connect, image, relay):
    runtime = connect(kube_config=relay.kubeconfig)
    kept, lost = await asyncio.gather(start(runtime, image), start(runtime, image))
    stream = await runtime.open_stream(kept, ["cat"], None)

    relay.refusing = True
    relay.cut()
    await asyncio.to_thread(kubectl, "delete", "pod", lost)

    assert await drain(stream) == ("", "", None)
    for call in (runtime.ping(), runtime.containers(), runtime.inspect(lost), runtime.remove(kept)):
        with pytest.raises(EngineUnavailable):
            await call
    relay.refusing = False
    assert [state.name for state in await runtime.containers()] == [kept]
    assert (await runtime.inspect(kept)).running
    await start(runtime, image)


@pytest.mark.slow
async def test_connections_that_fall_silent_are_given_up(connect, image, relay, monkeypatch):
    monkeypatch.setattr(stream_module, "QUIET_SECONDS", 2)
    runtime = connect(kube_config=relay.kubeconfig)
    pod = await start(runtime, image)
    stream = await runtime.open_stream(pod, ["cat"], None)

    relay.silence()
    await asyncio.to_thread(kubectl, "delete", "pod", pod)

    async def seen_gone():
        try:
            return await runtime.containers() == []
        except EngineUnavailable:
            return False

    await eventually(lambda: stream.closed)
    await eventually(seen_gone, timeout=150)
