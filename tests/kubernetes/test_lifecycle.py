"""How a pod is made, listed and removed."""

import asyncio
import json

import pytest

from pool_protocol.errors import (
    ContainerLost,
    EngineUnavailable,
)
from pool_server.runtime.kubernetes.manifest import pod_manifest
from tests.kubernetes.cluster import kubectl
from tests.kubernetes.kit import MIB, run, start
from tests.support.waiting import eventually


async def test_a_pod_is_listed_from_its_creation_to_its_removal(runtime, pod):
    await runtime.ping()
    assert [(state.name, state.running) for state in await runtime.containers()] == [(pod, True)]
    assert (await runtime.inspect(pod)).addresses

    await runtime.remove(pod)

    assert pod not in kubectl("get", "pods")
    assert await runtime.containers() == []
    assert await runtime.inspect(pod) is None
    await runtime.remove(pod)
    with pytest.raises(ContainerLost):
        await runtime.open_stream(pod, ["true"], None)


@pytest.mark.slow
async def test_a_pod_whose_node_never_answers_is_removed_all_the_same(runtime, image, monkeypatch):
    from pool_server.runtime.kubernetes import runtime as runtime_module

    def on_a_dead_node(*arguments, **options):
        manifest = pod_manifest(*arguments, **options)
        manifest["spec"]["nodeName"] = "dead"
        return manifest

    monkeypatch.setattr(runtime_module, "pod_manifest", on_a_dead_node)
    monkeypatch.setattr(runtime_module, "REMOVE_SECONDS", 3)
    starting = asyncio.create_task(start(runtime, image))
    (state,) = await eventually(runtime.containers)

    await runtime.remove(state.name)

    assert state.name not in kubectl("get", "pods")
    with pytest.raises(EngineUnavailable, match="was deleted"):
        await starting


async def test_a_pool_neither_sees_nor_removes_the_pod_of_another(connect, runtime, pod):
    other = connect()
    assert await other.containers() == []
    assert await other.inspect(pod) is None
    await other.remove(pod)
    assert await run(runtime, pod, "echo out; echo err >&2; exit 3") == ("out\n", "err\n", 3)


async def test_the_first_process_gets_its_dollars_as_written(runtime, image):
    words = ["$$", "$(HOSTNAME)", "$$(HOSTNAME)", "$$$", "$"]
    pod = await start(runtime, image, ["bash", "-c", "sleep 600; :", *words])
    command_line, _, _ = await run(runtime, pod, "cat /proc/1/cmdline")
    assert command_line.split("\0")[3:-1] == words


async def test_a_pod_has_no_token_and_no_word_of_services(runtime, pod):
    mounts, _, _ = await run(runtime, pod, "cat /proc/mounts; env")
    assert "/etc/hosts" in mounts
    assert "serviceaccount" not in mounts
    assert "SWE_POOL_" not in mounts


async def test_settings_reach_the_pod(connect, image):
    handler = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    kubectl("apply", "--filename=-", stdin=json.dumps(handler | {"metadata": {"name": "plain"}}))
    runtime = connect(
        kube_node_selector="kubernetes.io/hostname=localhost",
        kube_tolerations="rollouts=yes:NoSchedule",
        kube_runtime_class="plain",
        kube_pull_secrets="one,two",
        kube_memory_request="1g",
    )
    # No node has that much disk, and none has to set it aside.
    pod = await start(runtime, image, network="none", disk=1 << 40)

    found = json.loads(kubectl("get", "pod", pod, "--output=json"))["spec"]
    assert found["nodeSelector"] == {"kubernetes.io/hostname": "localhost"}
    assert found["tolerations"][0]["key"] == "rollouts"
    assert found["runtimeClassName"] == "plain"
    assert found["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert found["containers"][0]["resources"] == {
        "limits": {"cpu": "2", "memory": str(256 * MIB), "ephemeral-storage": str(1 << 40)},
        "requests": {"cpu": "10m", "memory": str(256 * MIB), "ephemeral-storage": str(128 * MIB)},
    }
    policy = json.loads(kubectl("get", "networkpolicy", "swe-pool-no-network", "--output=json"))
    ((key, value),) = policy["spec"]["podSelector"]["matchLabels"].items()
    assert pod in kubectl("get", "pods", "--selector", f"{key}={value}")
