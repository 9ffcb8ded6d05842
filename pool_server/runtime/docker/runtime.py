"""A Docker engine's containers."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import docker

from pool_protocol.errors import BadRequest, ContainerLost, EngineUnavailable
from pool_protocol.network import NONE, PUBLIC
from pool_server.config.docker import DockerSettings
from pool_server.runtime import POOL_LABEL, Ability, ContainerSpec, ContainerState, Stream
from pool_server.runtime.docker import remains, users
from pool_server.runtime.docker.building import CPU_PERIOD
from pool_server.runtime.docker.disk import DockerDisk
from pool_server.runtime.docker.disk.meter import Meter
from pool_server.runtime.docker.engine import Engine, Lane, Refusal
from pool_server.runtime.docker.firewall import Firewall
from pool_server.runtime.docker.firewall.helper import ON_THE_HOSTS_KERNEL, Helper
from pool_server.runtime.docker.images import DockerImages
from pool_server.runtime.docker.pinning import Pinning
from pool_server.runtime.docker.stream import ExecStream
from pool_server.runtime.filtering import Rules

_FILTERED_LABEL = "swe-pool.filtered"
_RESTARTED = "it was restarted from outside the pool, which lost its network's rules"


class DockerRuntime:
    """Implements `Runtime`."""

    abilities = frozenset(Ability) - {Ability.PACING, Ability.ARCHIVES, Ability.QUICK_STREAMS}

    def __init__(self, settings: DockerSettings, pool_name: str) -> None:
        self._engine = Engine(settings.docker_host)
        self._pool_name = pool_name
        self._settings = settings
        self._cap_add = [name.upper().removeprefix("CAP_") for name in settings.cap_add]
        self.images = DockerImages(self._engine, settings.registry_mirror)
        self.helper = Helper(self._engine, self.images, pool_name, settings.oci_runtime)
        self._meter = Meter(self._engine, self.helper.image, pool_name)
        self.disk = DockerDisk(self._engine, self._meter)
        # gVisor and Kata have a /sys and a /proc of their own, which follow the limits.
        on_the_host = settings.oci_runtime in (None, *ON_THE_HOSTS_KERNEL)
        self._pinning = Pinning(self._engine, pool_name, lay_files=on_the_host)
        self._firewall = Firewall(
            self._engine, self.helper, self._cap_add, settings.network_allow or ()
        )

    async def ping(self) -> None:
        await self._engine.call(Lane.HEALTH, lambda api: api.ping())

    async def create(self, name: str, spec: ContainerSpec, main: Sequence[str]) -> ContainerState:
        filtered = spec.network == PUBLIC or spec.allow or spec.may_open
        rules = await self._firewall.plan(spec) if filtered else None
        config = self._config(name, spec, main, rules)
        # One `fallocate` takes a whole disk sooner than any watch could see it. Podman, given one
        # limit, drops the operator's `default_ulimits`, without which containers may not start.
        if spec.disk and not (await self._engine.facts()).is_podman:
            longest_file = {"Name": "fsize", "Soft": spec.disk, "Hard": spec.disk}
            config["HostConfig"]["Ulimits"] = [longest_file]
        # A filtered container starts on no network, since even its bash may be an agent's work.
        # Only Docker lets it leave `none` later, and only Podman lets it start with none named.
        if rules:
            config["HostConfig"]["NetworkMode"] = "bridge" if self.helper.on_podman else NONE

        def create_and_start(api: docker.APIClient) -> dict[str, Any]:
            users.start_as_root(api, config)
            api.create_container_from_config(config, name)
            if rules and self.helper.on_podman:
                api.disconnect_container_from_network(name, "bridge")
            api.start(name)
            return dict(api.inspect_container(name))

        def connect(api: docker.APIClient) -> dict[str, Any]:
            if not self.helper.on_podman:
                api.disconnect_container_from_network(name, NONE)
            api.connect_container_to_network(name, "bridge")
            return dict(api.inspect_container(name))

        async def pin_and_start() -> dict[str, Any]:
            config["HostConfig"] |= await self._pinning.pin(name, spec)
            return await self._engine.call(Lane.CONTAINERS, create_and_start)

        try:
            try:
                found = await pin_and_start()
            except Refusal as refusal:
                if not self._pinning.learns_from(refusal):
                    raise
                await self.remove(name)
                found = await pin_and_start()
            if rules:
                await self._firewall.install(found, rules)
                found = await self._engine.call(Lane.CONTAINERS, connect)
            return _state(found)
        except Refusal as refusal:
            if refusal.mentions("executable file") and refusal.mentions(main[0]):
                raise BadRequest(f"the image has no {main[0]}, which the pool needs") from refusal
            if refusal.mentions("no such image", "image not known"):
                raise EngineUnavailable(f"the image {spec.image} was just removed") from refusal
            if refusal.http_status == 400 or refusal.mentions(
                "unable to find user", f"network {spec.network.lower()} not found"
            ):
                raise BadRequest(f"the container cannot start: {refusal.explanation}") from refusal
            raise

    async def narrow(self, name: str, network: str, allow: Sequence[str]) -> None:
        if (found := await self._describe(name)) is None:
            raise ContainerLost("the container was removed")
        await self._firewall.narrow(found, network, allow)

    async def remove(self, name: str) -> None:
        self._pinning.release(name)
        for _ in range(50):
            try:
                await self._engine.call(
                    Lane.CONTAINERS, lambda api: api.remove_container(name, v=True, force=True)
                )
            except Refusal as refusal:
                if refusal.http_status == 404:
                    return
                if refusal.http_status != 409:  # Another removal is under way, and may yet fail.
                    raise
                await asyncio.sleep(0.1)
            else:
                return
        raise EngineUnavailable(f"the engine has not finished removing {name}")

    async def inspect(self, name: str) -> ContainerState | None:
        if (found := await self._describe(name)) is None:
            return None
        state = _state(found)
        return state if state.running else await remains.explain_end(self._engine, state, found)

    async def containers(self) -> list[ContainerState]:
        ours: dict[str, Any] = {"label": f"{POOL_LABEL}={self._pool_name}"}
        rows = await self._engine.call(
            Lane.QUICK, lambda api: api.containers(all=True, filters=ours)
        )
        return [
            ContainerState(
                name=row["Names"][0].lstrip("/") if row["Names"] else row["Id"],
                id=row["Id"],
                running=row["State"] in ("running", "paused"),
            )
            for row in rows
        ]

    async def open_stream(self, name: str, argv: Sequence[str], user: str | None) -> Stream:
        def create_exec(api: docker.APIClient) -> str:
            runs_as = user or users.usual_user(api.inspect_container(name))
            created = api.exec_create(name, list(argv), stdin=True, user=runs_as)
            if _lost_its_rules(api.inspect_container(name)):
                raise ContainerLost(_RESTARTED)
            return str(created["Id"])

        try:
            stream = ExecStream(self._engine, await self._engine.call(Lane.QUICK, create_exec))
            await stream.start()
        except Refusal as refusal:
            if user and refusal.mentions("unable to find"):
                raise BadRequest(f"user: {refusal.explanation}") from refusal
            if refusal.http_status == 404 or refusal.mentions("not running", "state improper"):
                raise ContainerLost("the container is not running") from refusal
            raise
        except EngineUnavailable:
            await users.check_their_files(self._engine, name)
            raise
        return stream

    def copy_folder(self, name: str, folder: str) -> AsyncGenerator[bytes]:
        return remains.copy_folder(self._engine, name, folder)

    async def close(self) -> None:
        await self.helper.close()
        await self._meter.close()
        self._engine.close()

    async def _describe(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(
                await self._engine.call(Lane.QUICK, lambda api: api.inspect_container(name))
            )
        except Refusal as refusal:
            if refusal.http_status == 404:
                return None
            raise

    def _config(
        self, name: str, spec: ContainerSpec, main: Sequence[str], rules: Rules | None
    ) -> dict[str, Any]:
        # On no network the engine lists no address for the container's own name.
        alone = spec.network == NONE and not rules
        names = rules.names if rules else {name: ["127.0.0.1"]} if alone else {}
        return {
            "Hostname": name if alone else "",
            "Image": spec.image,
            "Entrypoint": list(main),
            "Cmd": [],
            "Labels": {POOL_LABEL: self._pool_name, _FILTERED_LABEL: "yes" if rules else "no"},
            "Healthcheck": {"Test": ["NONE"]},
            "StopSignal": "SIGKILL",  # The first process ignores the rest.
            "HostConfig": {
                "NetworkMode": spec.network,
                "ExtraHosts": [f"{host}:{at}" for host in names for at in names[host]],
                "Memory": spec.memory,
                "MemorySwap": spec.memory,
                "ShmSize": spec.memory // 2,  # It counts as memory, so it must not take it all.
                "CpuPeriod": CPU_PERIOD,
                "CpuQuota": int(spec.cpus * CPU_PERIOD),
                "PidsLimit": self._settings.pids_limit,
                "CapAdd": self._cap_add,
                # With raw sockets a container could pose as another address.
                "CapDrop": [] if "NET_RAW" in self._cap_add else ["NET_RAW"],
                "SecurityOpt": ["no-new-privileges"],
                "LogConfig": {"Type": "none"},  # A command can write to the first process's output.
                "Runtime": self._settings.oci_runtime or "",
            },
        }


make = DockerRuntime


def _lost_its_rules(found: dict[str, Any]) -> bool:
    """A container that is started again has a new network namespace."""
    filtered = (found["Config"].get("Labels") or {}).get(_FILTERED_LABEL) == "yes"
    return filtered and not found["State"]["FinishedAt"].startswith("0001")


def _state(found: dict[str, Any]) -> ContainerState:
    state = found["State"]
    networks = (found["NetworkSettings"].get("Networks") or {}).values()
    running = bool(state["Running"] or state.get("Paused"))
    if running and _lost_its_rules(found):
        return ContainerState(found["Name"].lstrip("/"), found["Id"], False, reason=_RESTARTED)
    # The flag stays set after any child's death, so a container stopped later still shows it.
    out_of_memory = not running and bool(state.get("OOMKilled"))
    return ContainerState(
        name=found["Name"].lstrip("/"),
        id=found["Id"],
        running=running,
        image_id=found["Image"],
        addresses=tuple(
            address
            for network in networks
            for address in (network.get("IPAddress"), network.get("GlobalIPv6Address"))
            if address
        ),
        out_of_memory=out_of_memory,
        reason="it ran out of memory" if out_of_memory else "it was stopped from outside the pool",
    )
