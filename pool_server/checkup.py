"""Whether this machine can run a pool with given settings.

It leaves nothing behind but the image of the pool's helper container.
"""

import asyncio
import errno
import os
import resource
import secrets
import shutil
import socket
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from pool_client import EngineUnavailable, PoolError, PoolFull, SyncPool
from pool_protocol.network import NONE, PUBLIC
from pool_server.config.settings import Settings
from pool_server.runtime import ContainerSpec
from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.firewall.proof import try_policies
from pool_server.runtime.docker.runtime import DockerRuntime
from pool_server.runtime.rootless import survey
from pool_server.runtime.rootless.host import find
from pool_server.runtime.rootless.runtime import RootlessRuntime
from pool_server.startup import make_runtime, with_runtime
from pool_server.state_folder import network_kind

if TYPE_CHECKING:
    from pool_server.runtime.kubernetes.runtime import KubernetesRuntime

_FILES_PER_CONTAINER = 4
_FILES_PER_ROOTLESS_CONTAINER = 12
_BRIDGE_PORTS = 1000
_ROOM_FOR_IMAGES = 50 << 30
_PROOFS = {
    NONE: "a container reached neither the host nor another container",
    PUBLIC: "a container on the bridge reached neither the host nor another container",
    "allow": "a container reached only its listed port, and nothing once narrowed",
}
_EXTRAS = {
    "swebench": ("swebench", "--tasks and grading by test lists"),
    "swesmith": ("swesmith", "SWE-smith's rows that plain pytest does not test"),
    "datasets": ("huggingface_hub", "Parquet files and Hugging Face datasets"),
    "kubernetes": ("kubernetes_asyncio", "--runtime kubernetes"),
    "mini": ("minisweagent", "swe-pool mini"),
}


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "warn", "fail"]
    found: str
    cure: str = ""


def check_machine(settings: Settings) -> list[Finding]:
    if not settings.exec_server_urls:
        settings = with_runtime(settings)[0]
    if settings.exec_server_urls:
        own = [_node(url, settings) for url in settings.exec_server_urls]
    elif settings.runtime == "kubernetes":
        own = [*asyncio.run(_cluster(settings)), _state_folder(settings), *_extras(settings)]
    elif settings.runtime == "rootless":
        own = [*asyncio.run(_rootless(settings)), _state_folder(settings), *_extras(settings)]
    else:
        own = [*asyncio.run(_engine(settings)), _state_folder(settings), *_extras(settings)]
    return [*own, _open_files(settings), _port(settings)]


async def _engine(settings: Settings) -> list[Finding]:
    try:
        engine = Engine(settings.docker_host)
    except (PoolError, ValueError) as error:
        return [
            Finding("engine", "fail", str(error), "Mend --docker-host, DOCKER_HOST or the context.")
        ]
    try:
        info = await engine.call(Lane.HEALTH, lambda api: api.info())
    except PoolError as error:
        path, cure = engine.endpoint.path, "Start it, as with: sudo systemctl start docker"
        if path and "/run/user/" in path:
            cure = "Start it, as with: systemctl --user start docker"
        elif path and os.access(path, os.F_OK) and not os.access(path, os.W_OK):
            cure = "Join its group: sudo usermod -aG docker $USER && newgrp docker"
        elif path and not shutil.which("dockerd"):
            cure = "Install it, as with: sudo apt-get install docker.io"
        elif not path:
            cure = "Check DOCKER_HOST, DOCKER_CERT_PATH and DOCKER_TLS_VERIFY."
        return [Finding("engine", "fail", str(error).partition(": start it")[0], cure)]
    finally:
        engine.close()
    found = f"version {info.get('ServerVersion')} at {engine.host}, on {info.get('Driver')}"
    answering = Finding("engine", "ok", found)
    if settings.oci_runtime and settings.oci_runtime not in info.get("Runtimes", {}):
        found = f"it has no runtime named {settings.oci_runtime}"
        answering = Finding("engine", "fail", found, "Register it, or drop --oci-runtime.")
    elif info.get("Driver") == "vfs":
        cure = "vfs copies the whole image for each container: use the overlay2 storage driver."
        answering = Finding("engine", "warn", found, cure)
    findings = [answering, _limits(info), _capacity(info, settings), await _engine_disk(settings)]
    return findings + (await _networks(settings) if answering.result != "fail" else [])


async def _rootless(settings: Settings) -> list[Finding]:
    try:
        runtime = make_runtime(settings, f"doctor-{secrets.token_hex(6)}")
        assert isinstance(runtime, RootlessRuntime)
        try:
            await runtime.ping()
            await survey.try_a_container(runtime.host)
            find("skopeo")
        finally:
            await runtime.close()
    except PoolError as error:
        found, _, cure = str(error).rpartition(". ")
        return [Finding("runtime", "fail", f"rootless: {found or cure}", found and cure)]
    findings = [Finding("runtime", "ok", f"rootless, with {runtime.host.bwrap}")]
    for name, state, cure in runtime.features():
        needed = name == "networks" and PUBLIC in (settings.network, settings.eval_network)
        findings.append(
            Finding(name, ("fail" if needed else "warn") if cure else "ok", state, cure)
        )
    return [
        *findings,
        _room_for_images(
            shutil.disk_usage(runtime.host.folder).free, f"in {runtime.host.folder}", settings
        ),
    ]


async def _networks(settings: Settings) -> list[Finding]:
    findings: list[Finding] = []
    runtime = make_runtime(settings, f"doctor-{secrets.token_hex(6)}")
    assert isinstance(runtime, DockerRuntime)
    try:
        async for policy, wrongly_reached, proven in try_policies(runtime):
            if wrongly_reached:
                found = f"a container reached {' and '.join(wrongly_reached)}"
                cure = "Do not train on it here. Try --oci-runtime runc, or another engine."
                findings.append(Finding(f"net {policy}", "fail", found, cure))
            elif proven:
                findings.append(Finding(f"net {policy}", "ok", _PROOFS[policy]))
            else:
                found = "not proven: the trial's listeners cannot be reached from `bridge` at all"
                cure = "No harm, if the host's firewall is meant to be that strict."
                findings.append(Finding(f"net {policy}", "warn", found, cure))
    except PoolError as error:
        findings.append(_refused(list(_PROOFS)[min(len(findings), 2)], error, settings))
    finally:
        await runtime.close()
    return findings


def _refused(policy: str, error: PoolError, settings: Settings) -> Finding:
    """Only a default that is refused keeps a pool from working."""
    found, _, cure = str(error).removeprefix("network: ").rpartition(". ")
    needed = policy in (settings.network, settings.eval_network)
    return Finding(f"net {policy}", "fail" if needed else "warn", found or cure, found and cure)


async def _policy(runtime: "KubernetesRuntime", network: str, settings: Settings) -> Finding:
    try:
        policy = await runtime.networks.policy_as_owner(network)
    except PoolError as error:
        return _refused(network, error, settings)
    found = f"the NetworkPolicy {policy['name']} is there"
    if settings.kube_network_probe:
        return Finding(f"net {network}", "ok", f"{found}, and each new pod will be tried")
    cure = "Drop --no-kube-network-probe, so that a pod that it does not hold is refused."
    return Finding(f"net {network}", "warn", f"{found}, but may be ignored", cure)


async def _admission(runtime: "KubernetesRuntime", settings: Settings) -> Finding:
    try:
        limits = settings.memory, settings.cpus
        await runtime.rehearse(ContainerSpec("task", "bridge", *limits, disk=settings.disk))
    except PoolError as error:
        return Finding("pods", "warn" if isinstance(error, PoolFull) else "fail", str(error))
    return Finding("pods", "ok", "the namespace admits a lease's pod")


async def _cluster(settings: Settings) -> list[Finding]:
    try:
        runtime = cast("KubernetesRuntime", make_runtime(settings, "doctor"))
        try:
            await runtime.ping()
            admitted = await _admission(runtime, settings)
            policies = [await _policy(runtime, each, settings) for each in (NONE, PUBLIC)]
        finally:
            await runtime.close()
    except PoolError as error:
        cure = "Check --kube-config, --kube-context and --kube-namespace."
        return [Finding("cluster", "fail", str(error), cure)]
    return [Finding("cluster", "ok", "it answers"), admitted, *policies]


def _node(url: str, settings: Settings) -> Finding:
    token = settings.node_token or settings.token
    try:
        pool = SyncPool(url, token.get_secret_value() if token else None, patience=0, slack=5)
        pool.status()
        return Finding("node", "ok", f"{pool.url} runs version {pool.health().version}")
    except PoolError as error:
        cure = "Run swe-pool doctor on that node, and check SWE_POOL_NODE_TOKEN."
        return Finding("node", "fail", str(error), cure)


def _limits(info: dict[str, Any]) -> Finding:
    kinds = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "processes"}
    if lacking := [name for key, name in kinds.items() if not info.get(key)]:
        cure = "Enable those cgroup controllers. A rootless engine needs them delegated."
        return Finding("limits", "warn", f"the engine cannot limit {', '.join(lacking)}", cure)
    return Finding("limits", "ok", "the engine can limit memory, CPU and processes")


def _capacity(info: dict[str, Any], settings: Settings) -> Finding:
    slots, memory = settings.max_containers_per_node, info.get("MemTotal", 0)
    found = f"{slots} slots on {info.get('NCPU')} cores and {_size(memory)}"
    if slots > _BRIDGE_PORTS and settings.network != "none":
        cure = f"A bridge holds about {_BRIDGE_PORTS} containers: lower --max-containers-per-node."
        return Finding("capacity", "warn", found, cure)
    if memory < slots * (128 << 20):
        cure = "That is under 128 MiB a container: lower --max-containers-per-node."
        return Finding("capacity", "warn", found, cure)
    return Finding("capacity", "ok", found)


async def _engine_disk(settings: Settings) -> Finding:
    runtime = make_runtime(settings, f"doctor-{secrets.token_hex(6)}")
    assert isinstance(runtime, DockerRuntime)
    try:
        room, failure = await runtime.disk.room(), await runtime.disk.meter_failure()
    except PoolError as error:
        room, failure = None, str(error)
    finally:
        await runtime.close()
    if failure and not (room and room.free < settings.min_free_disk):
        cure = "Let the engine run it. Until then, disk limits hold only in part."
        return Finding("disk", "warn", failure, cure)
    return _room_for_images(room.free if room else 0, "on the engine's disk", settings)


def _room_for_images(free: int, where: str, settings: Settings) -> Finding:
    found = f"{_size(free)} free {where}"
    if free < settings.min_free_disk:
        cure = "That is under --min-free-disk, so leases are refused: free some room there."
        return Finding("disk", "fail", found, cure)
    if free < _ROOM_FOR_IMAGES and not settings.disk_budget:
        cure = "A dataset's images can fill that: set --disk-budget, and old ones make way."
        return Finding("disk", "warn", found, cure)
    return Finding("disk", "ok", found)


def _state_folder(settings: Settings) -> Finding:
    folder = Path(os.path.expanduser(settings.state_dir)).absolute()  # noqa: PTH111 - never raises
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        cure = "Mend that, or name another folder with --state-dir."
        return Finding("state", "fail", f"{nearest} is not a folder that you can write to", cure)
    free = shutil.disk_usage(nearest).free
    budgets = settings.record_budget + settings.log_budget + settings.reply_budget
    found = f"{_size(free)} free for {folder}"
    if free < budgets:
        cure = f"It may grow to {_size(budgets)}: free some room, or lower --log-budget."
        return Finding("state", "warn", found, cure)
    if kind := network_kind(nearest.resolve()):
        cure = "Each command with a key waits for that file system: prefer a local --state-dir."
        return Finding("state", "warn", f"{found}, on {kind}", cure)
    return Finding("state", "ok", found)


def _extras(settings: Settings) -> Iterator[Finding]:
    needed = {"swebench": bool(settings.tasks), "kubernetes": settings.runtime == "kubernetes"}
    for extra, (module, use) in _EXTRAS.items():
        cure = f"pip install 'swe-pool[{extra}]'"
        if find_spec(module):
            yield Finding(extra, "ok", f"installed, for {use}")
        elif needed.get(extra):
            yield Finding(extra, "fail", f"not installed, and needed for {use}", cure)
        elif extra != "kubernetes":
            yield Finding(extra, "warn", f"not installed; it is for {use}", cure)


def _open_files(settings: Settings) -> Finding:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # The server raises its soft limit.
    each = _FILES_PER_ROOTLESS_CONTAINER if settings.runtime == "rootless" else _FILES_PER_CONTAINER
    wanted = 256 + each * settings.max_containers_per_node
    if hard != resource.RLIM_INFINITY and hard < wanted:
        cure = f"Raise it to {wanted} with ulimit -Hn or systemd's LimitNOFILE."
        return Finding("open files", "fail", f"the hard limit is {hard}", cure)
    return Finding("open files", "ok", f"the limit allows the {wanted} that may be needed")


def _port(settings: Settings) -> Finding:
    host, version_6 = settings.host, ":" in settings.host
    with socket.socket(socket.AF_INET6 if version_6 else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, settings.port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE and _is_a_pool(host, settings.port):
                return Finding("port", "ok", f"a pool is serving on {host}:{settings.port}")
            found = f"cannot listen on {host}:{settings.port} ({error.strerror})"
            return Finding("port", "fail", found, "Free it, or choose with --host and --port.")
    return Finding("port", "ok", f"{host}:{settings.port} is free")


def _is_a_pool(host: str, port: int) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:  # With no token: whatever has the port must not be told it.
        SyncPool(f"http://{f'[{host}]' if ':' in host else host}:{port}", "", slack=2).health()
    except PoolError as error:
        return isinstance(error, EngineUnavailable)
    return True


def _size(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB"
