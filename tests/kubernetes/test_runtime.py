"""`KubernetesRuntime` against a real cluster, under the shipped role."""

import asyncio
import hashlib
import json
import random
import subprocess
import uuid
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    EngineUnavailable,
    ImageNotFound,
    PoolFull,
    RegistryUnavailable,
)
from pool_server.config.kubernetes import KubernetesSettings
from pool_server.runtime import STDERR, STDOUT, ContainerSpec
from pool_server.runtime.kubernetes import stream as stream_module
from pool_server.runtime.kubernetes.manifest import pod_manifest
from pool_server.sandbox.programs import MAIN_PROCESS
from tests.kubernetes import cluster
from tests.kubernetes.cluster import kubectl
from tests.kubernetes.relay import Relay
from tests.support import images
from tests.support.pools import free_port
from tests.support.waiting import eventually

MIB = 1024**2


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


async def start(runtime, image, main=MAIN_PROCESS, network="bridge", memory=256 * MIB):
    name = f"swe-pool-{uuid.uuid4().hex[:16]}"
    state = await runtime.create(name, ContainerSpec(image, network, memory, cpus=2), main)
    assert state.running
    assert state.image_id
    return name


async def drain(stream):
    output = {STDOUT: b"", STDERR: b""}
    while piece := await stream.read():
        output[piece[0]] += piece[1]
    return output[STDOUT].decode(), output[STDERR].decode(), await stream.exit_status()


async def run(runtime, pod, command, user=None):
    return await drain(await runtime.open_stream(pod, ["bash", "-c", command], user))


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
    pod = await start(runtime, image, network="none")

    found = json.loads(kubectl("get", "pod", pod, "--output=json"))["spec"]
    assert found["nodeSelector"] == {"kubernetes.io/hostname": "localhost"}
    assert found["tolerations"][0]["key"] == "rollouts"
    assert found["runtimeClassName"] == "plain"
    assert found["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    assert found["containers"][0]["resources"] == {
        "limits": {"cpu": "2", "memory": str(256 * MIB)},
        "requests": {"cpu": "10m", "memory": str(256 * MIB)},
    }
    policy = json.loads(kubectl("get", "networkpolicy", "swe-pool-no-network", "--output=json"))
    ((key, value),) = policy["spec"]["podSelector"]["matchLabels"].items()
    assert pod in kubectl("get", "pods", "--selector", f"{key}={value}")


async def test_no_network_is_refused_where_the_policy_is_missing(connect, image):
    runtime = connect(kube_config=cluster.FOLDER / "admin.yaml", kube_namespace="default")
    with pytest.raises(BadRequest, match="NetworkPolicy"):
        await start(runtime, image, network="none")


async def test_a_pod_is_handed_out_only_once_it_cannot_reach_the_server(connect, image):
    runtime = connect(kube_network_probe=True)
    with pytest.raises(BadRequest, match=r"does not enforce 'public'.*network plugin"):
        await start(runtime, image, network="public")

    # This stands in for a plugin that enforces the policy. It is in the cluster's own namespace.
    rule = ["INPUT", "-i", "cni0", "-p", "tcp", "--syn", "-j", "DROP"]
    subprocess.run(["iptables", "--insert", *rule], check=True)
    try:
        pod = await start(runtime, image, network="public")
    finally:
        subprocess.run(["iptables", "--delete", *rule], check=True)
    found = json.loads(kubectl("get", "pod", pod, "--output=json"))["metadata"]
    policy = json.loads(kubectl("get", "networkpolicy", "swe-pool-public", "--output=json"))
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= found["labels"].items()
    assert found["ownerReferences"][0]["uid"] == policy["metadata"]["uid"]


async def test_a_command_runs_as_the_user_asked_for(runtime, pod):
    who = 'echo "$(id -u):$(id -g):$(id -G):$HOME:$PWD"'
    cwd = (await run(runtime, pod, "pwd"))[0].strip()
    for user, expected in {
        "root": "0:0:0:/root",
        "nobody": "65534:65534:65534:/nonexistent",
        "nobody:daemon": "65534:1:1:/nonexistent",
        "1234": "1234:0:0:/",
        "1234:99": "1234:99:99:/",
    }.items():
        assert await run(runtime, pod, who, user) == (f"{expected}:{cwd}\n", "", 0)
    for user, complaint in {"ghost": "no such user", "root:ghosts": "no such group"}.items():
        with pytest.raises(BadRequest, match=complaint):
            await run(runtime, pod, who, user)


async def test_an_image_that_is_not_root_cannot_become_root(runtime):
    pod = await start(runtime, cluster.load(images.derive("kubernetes-nobody", "USER nobody")))
    assert await run(runtime, pod, "id -un", "nobody") == ("nobody\n", "", 0)
    with pytest.raises(BadRequest, match="runs as root"):
        await run(runtime, pod, "id", "root")


async def test_a_large_transfer_arrives_whole_and_waits_for_its_reader(runtime, pod):
    data = random.Random(1).randbytes(MIB) * 200
    stream = await runtime.open_stream(pod, ["cat"], None)
    writing = asyncio.create_task(stream.write(data))
    await asyncio.wait([writing], timeout=3)
    assert not writing.done()

    digest, size = hashlib.sha256(), 0
    while size < len(data):
        _, piece = await stream.read()
        digest.update(piece)
        size += len(piece)
    await writing
    assert digest.digest() == hashlib.sha256(data).digest()


async def test_closing_frees_a_writer_whose_process_does_not_read(runtime, pod):
    stream = await runtime.open_stream(pod, ["sleep", "600"], None)
    writing = asyncio.create_task(stream.write(bytes(200 * MIB)))
    await asyncio.wait([writing], timeout=2)
    assert not writing.done()
    stream.close()
    await asyncio.wait_for(writing, 20)


async def test_hanging_up_ends_the_input(runtime, pod):
    stream = await runtime.open_stream(pod, ["bash", "-c", "cat; touch /ended"], None)
    assert (await run(runtime, pod, "test -e /ended"))[2] == 1
    stream.close()

    async def ended():
        return (await run(runtime, pod, "test -e /ended"))[2] == 0

    await eventually(ended)


async def test_an_idle_stream_stays_open_and_sees_its_end_unread(runtime, pod, monkeypatch):
    monkeypatch.setattr(stream_module, "QUIET_SECONDS", 2)
    stream = await runtime.open_stream(pod, ["cat"], None)
    await asyncio.sleep(9)
    assert not stream.closed
    await run(runtime, pod, "pkill -9 cat")
    await eventually(lambda: stream.closed)
    assert await stream.exit_status() == 137
    assert (await runtime.inspect(pod)).running


async def test_a_pod_that_lost_its_bash_still_counts_as_running(runtime, pod):
    await run(runtime, pod, "rm /usr/bin/bash")
    said, _, status = await run(runtime, pod, "true")
    assert (status, "bash" in said) == (127, True)
    assert (await runtime.inspect(pod)).running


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


async def test_a_drained_pod_is_evicted(runtime, pod):
    stream = await runtime.open_stream(pod, ["cat"], None)
    cluster.evict(pod)
    state = await eventually(lambda: _stopped(runtime, pod))
    assert ("evicted" in state.reason, state.out_of_memory) == (True, False)
    with pytest.raises(ContainerLost, match="evicted"):
        await runtime.open_stream(pod, ["true"], None)
    await eventually(lambda: stream.closed)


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


async def test_an_eviction_by_the_node_shows_as_soon_as_the_stream_ends(connect, image):
    runtime = connect(kube_disk_limit="1m")
    pod = await start(runtime, image)
    # The child that dies for memory leaves a mark on the container, which must not be believed.
    await run(runtime, pod, "tail /dev/zero; head -c 9M /dev/zero >/big; sleep 170")
    state = await runtime.inspect(pod)
    assert (state.running, "evicted" in state.reason, state.out_of_memory) == (False, True, False)


async def test_a_pod_killed_for_its_memory_says_so_as_soon_as_the_stream_ends(runtime, image):
    hog = "until [[ -e /go ]]; do sleep 0.1; done; exec tail /dev/zero"
    pod = await start(runtime, image, ["bash", "-c", hog])
    await run(runtime, pod, "touch /go; sleep 170")
    state = await runtime.inspect(pod)
    assert (state.running, state.out_of_memory) == (False, True)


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


async def test_a_role_that_is_missing_fails_the_ping_by_name(connect):
    with pytest.raises(EngineUnavailable, match='cannot get resource "pods"'):
        await connect(kube_namespace="default").ping()


@pytest.mark.parametrize("text", [None, "", "token: [hunter2"])
async def test_a_bad_kubeconfig_is_named_and_not_quoted(connect, tmp_path, text):
    file = tmp_path / "config"
    if text is not None:
        file.write_text(text)
    with pytest.raises(EngineUnavailable, match=str(file)) as raised:
        await connect(kube_config=file).ping()
    assert "hunter2" not in str(raised.value)
