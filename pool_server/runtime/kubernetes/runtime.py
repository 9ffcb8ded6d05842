"""Containers as pods. Kubernetes chooses the node and pulls the image."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from importlib.resources import files

from pool_protocol.errors import BadRequest, ContainerLost, EngineUnavailable, PoolFull
from pool_server.config.kubernetes import KubernetesSettings
from pool_server.runtime import (
    POOL_LABEL,
    STDERR,
    STDOUT,
    Ability,
    ContainerSpec,
    ContainerState,
    Disk,
    ImageStore,
    Stream,
    require,
)
from pool_server.runtime.kubernetes.admission import why_not_created
from pool_server.runtime.kubernetes.api import CALL_SECONDS, Api, Refusal
from pool_server.runtime.kubernetes.manifest import CONTAINER, pod_manifest, pool_label
from pool_server.runtime.kubernetes.network import POLICY_NAMES, Networks
from pool_server.runtime.kubernetes.status import CANNOT_EXECUTE, Pod, read_pod
from pool_server.runtime.kubernetes.stream import BUFFER_BYTES, PROTOCOL, ExecStream
from pool_server.runtime.kubernetes.watch import PODS, PodWatch

LAUNCH = files(__package__).joinpath("launch.sh").read_text()
USER_REFUSED = 125
"""The status with which launch.sh turns down a user."""

PING_SECONDS = 5
REMOVE_SECONDS = 30
STATUS_LAG_SECONDS = 15
"""How long a node may take to report that a container has stopped."""
RECHECK_SECONDS = 2
"""How long to wait for news of a pod before looking at the clock, and at the watch's health."""
_DYING = (137, 255)  # What an exec may exit with while its pod is being stopped.


class KubernetesRuntime:
    """Implements `Runtime`."""

    abilities = frozenset({Ability.PACING, Ability.MEMORY_LIMIT, Ability.CPU_LIMIT})
    disk = Disk()
    images = ImageStore()

    def __init__(self, settings: KubernetesSettings, pool_name: str) -> None:
        self._settings = settings
        self._pool = pool_label(pool_name)
        self._api = Api(settings)
        self.networks = Networks(self._api, self._pool)
        self._watch = PodWatch(self._api, f"{POOL_LABEL}={self._pool}")
        self._streams: set[ExecStream] = set()
        # Broken streams by pod. A status says "running" for seconds after a kill, and whoever
        # believed it would blame the command for an eviction.
        self._doubts: Counter[str] = Counter()

    async def ping(self) -> None:
        # A pod that never exists: unlike /readyz, this also tries the credentials and the role.
        try:
            async with self._api.request("GET", f"{PODS}/swe-pool-ping", seconds=PING_SECONDS):
                pass
        except EngineUnavailable as error:
            if not (isinstance(error, Refusal) and error.reason == "NotFound"):
                self._watch.distrust()
                raise

    async def create(self, name: str, spec: ContainerSpec, main: Sequence[str]) -> ContainerState:
        manifest = pod_manifest(name, spec, main, settings=self._settings, pool=self._pool)
        if filtered := spec.network in POLICY_NAMES:
            owner = await self.networks.policy_as_owner(spec.network)
            manifest["metadata"]["ownerReferences"] = [owner]
        deadline = time.monotonic() + self._settings.kube_schedule_timeout
        while True:
            try:
                await self._api.call("POST", PODS, body=manifest)
                break
            except Refusal as refusal:
                # A used-up quota frees itself as leases end, as a full node does.
                error = why_not_created(refusal)
                if not isinstance(error, PoolFull) or time.monotonic() > deadline:
                    raise error from None
            await asyncio.sleep(RECHECK_SECONDS)
        state = await self._started(name)
        if filtered and self._settings.kube_network_probe:
            await self.networks.require_enforced(
                spec.network, lambda argv: self.open_stream(name, argv, None)
            )
        return state

    async def narrow(self, name: str, network: str, allow: Sequence[str]) -> None:
        require(self, Ability.ALLOW, "narrow")

    async def rehearse(self, spec: ContainerSpec) -> None:
        """Raise what the API server would say to such a pod, and make none."""
        pod = pod_manifest("swe-pool-trial", spec, (), settings=self._settings, pool=self._pool)
        try:
            await self._api.call("POST", PODS, {"dryRun": "All"}, pod)
        except Refusal as refusal:
            raise why_not_created(refusal) from None

    async def remove(self, name: str) -> None:
        # A dead node never confirms the first. If it returns, it stops the pods that it lacks.
        for options in ({}, {"gracePeriodSeconds": "0"}):
            if not await self._find(name):
                return
            try:
                await self._api.call("DELETE", f"{PODS}/{name}", options)
            except Refusal as refusal:
                if refusal.reason != "NotFound":
                    raise
            deadline = time.monotonic() + REMOVE_SECONDS
            while time.monotonic() < deadline:
                if not await self._find(name):
                    return
                await self._watch.next_change(name, RECHECK_SECONDS)
        raise EngineUnavailable(f"pod {name} is still terminating: has it a finalizer?")

    async def inspect(self, name: str) -> ContainerState | None:
        if doubts := self._doubts[name]:
            pod = await self._prove(name)
            if self._doubts[name] == doubts:
                del self._doubts[name]
        else:
            pod = await self._find(name)
        pod = pod or self._watch.evicted.get(name)
        return pod.state if pod else None

    async def containers(self) -> list[ContainerState]:
        pods = self._watch.pods
        if pods is None:
            pods, _ = await self._watch.list()
        for name in self._doubts.keys() - pods.keys():
            del self._doubts[name]
        return [pod.state for pod in pods.values()]

    async def open_stream(self, name: str, argv: Sequence[str], user: str | None) -> Stream:
        pod = await self._find(name)
        if pod and pod.state.running:
            opened = await self._exec(name, argv, user)
            if isinstance(opened, ExecStream):
                return opened
            pod = await self._stopped(name, opened)
        pod = pod or self._watch.evicted.get(name)
        raise ContainerLost(pod.state.reason if pod else "the pod was deleted")

    def copy_folder(self, name: str, folder: str) -> AsyncGenerator[bytes]:
        raise NotImplementedError

    async def close(self) -> None:
        await self._watch.close()
        for stream in self._streams:
            stream.close()
        await asyncio.gather(*(stream.finished for stream in self._streams))
        await self._api.close()

    async def _find(self, name: str) -> Pod | None:
        """Only the API server itself is believed when it comes to a pod's absence."""
        return self._watch.get(name) or await self._read(name)

    async def _read(self, name: str) -> Pod | None:
        try:
            pod = await self._api.call("GET", f"{PODS}/{name}")
        except Refusal as refusal:
            if refusal.reason == "NotFound":
                return None
            raise
        ours = pod["metadata"].get("labels", {}).get(POOL_LABEL) == self._pool
        return read_pod(pod) if ours else None

    async def _started(self, name: str) -> ContainerState:
        settings = self._settings
        created = unscheduled_at = time.monotonic()
        await self._watch.next_change(name, 0 if self._watch.get(name) else RECHECK_SECONDS)
        while True:
            watched = self._watch.get(name)
            # Returning on the watch's word alone keeps `containers` from ever missing a lease.
            if watched and watched.state.running:
                return watched.state
            if not (pod := watched or await self._read(name)):
                raise EngineUnavailable(f"pod {name} was deleted while it started")
            if pod.failure:
                raise pod.failure(pod.state.reason)
            now = time.monotonic()
            if not pod.scheduled:
                unscheduled_at = now
                if now - created > settings.kube_schedule_timeout:
                    raise PoolFull(
                        f"no node took the pod in {settings.kube_schedule_timeout:g} s "
                        f"({pod.state.reason})"
                    )
            elif now - unscheduled_at > settings.kube_start_timeout:
                raise EngineUnavailable(
                    f"gave up after {settings.kube_start_timeout:g} s (--kube-start-timeout): "
                    f"{pod.state.reason or 'the pod watch is broken'}"
                )
            await self._watch.next_change(name, RECHECK_SECONDS)

    async def _prove(self, name: str) -> Pod | None:
        """The pod's state, where it counts as running only if a process starts in it."""
        pod = await self._read(name)
        if not (pod and pod.state.running):
            return pod
        opened = await self._exec(name, ["true"], None)
        if isinstance(opened, str):
            return await self._stopped(name, opened)
        opened.close()
        return pod

    async def _stopped(self, name: str, fault: str) -> Pod | None:
        """After a failed exec, wait for the status that explains it."""
        deadline = time.monotonic() + STATUS_LAG_SECONDS
        while (pod := await self._find(name)) and pod.state.running:
            if time.monotonic() > deadline:
                raise EngineUnavailable(f"cannot run a command in pod {name}: {fault}")
            await self._watch.next_change(name, RECHECK_SECONDS)
        return pod

    async def _exec(self, name: str, argv: Sequence[str], user: str | None) -> ExecStream | str:
        """The stream of a process that has started, or why none has."""
        # With -p, bash does not run the image's BASH_ENV before the launcher.
        command = ["bash", "-p", "-c", LAUNCH, "swe-pool", user or "", *argv]
        query = [("container", CONTAINER), *(("command", word) for word in command)]
        query += [(channel, "true") for channel in ("stdin", "stdout", "stderr")]
        socket = await self._api.websocket(f"{PODS}/{name}/exec", query, PROTOCOL)
        if isinstance(socket, str):
            return socket
        stream = ExecStream(socket, on_broken=lambda: self._doubts.update([name]))
        self._streams.add(stream)
        stream.finished.add_done_callback(lambda _: self._streams.discard(stream))
        try:
            async with asyncio.timeout(CALL_SECONDS):
                complaint = await _read_to_mark(stream)
        except TimeoutError:
            stream.close()
            return f"no process started in {CALL_SECONDS} s"
        except asyncio.CancelledError:
            stream.close()
            raise
        if complaint is None:
            return stream
        status = await stream.exit_status()
        if status == USER_REFUSED:
            raise BadRequest(f"cannot run as user {user!r}: {complaint}")
        if CANNOT_EXECUTE.search(stream.fault):  # The pod runs, but has lost its bash.
            stream.end_with(127, stream.fault)
            return stream
        if status not in (None, *_DYING):  # Its bash runs, and is broken.
            stream.end_with(status or 1, complaint)
            return stream
        return stream.fault or complaint or "the connection ended"


make = KubernetesRuntime


async def _read_to_mark(stream: ExecStream) -> str | None:
    """Take launch.sh's mark off the stream. If it ends without one, return what it said."""
    said = b""
    while piece := await stream.read():
        channel, data = piece
        if channel == STDOUT and data.startswith(b"+"):
            stream.unread(channel, data[1:])
            # The channels are not in step: this may be the process's own, having overtaken.
            stream.unread(STDERR, said)
            return None
        said = (said + data)[-BUFFER_BYTES:]
    return said.decode(errors="replace").strip()[-1000:]
