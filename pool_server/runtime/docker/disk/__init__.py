"""A Docker engine's disk: its room, and what each container has written, on any storage driver."""

import asyncio
import contextlib
import os
from datetime import datetime
from typing import Any

import docker

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime import Disk, Room
from pool_server.runtime.docker.disk.meter import Meter
from pool_server.runtime.docker.engine import Engine, Lane, Refusal

_MOUNTED_FILES = ("HostsPath", "HostnamePath", "ResolvConfPath")


class DockerDisk(Disk):
    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._engine = engine
        self._meter = meter

    async def room(self) -> Room | None:
        facts = await self._engine.facts()
        here = await asyncio.to_thread(self._seen_from_here, facts.data_root)
        # containerd keeps images and containers under a root of its own, which Docker never names.
        if facts.containerd_store or not here:
            with contextlib.suppress(EngineUnavailable):
                found = await self._meter.ask(5, data_root=facts.data_root)
                return Room.of(*map(os.statvfs_result, found))
        return here

    async def used(self, name: str, limit: int) -> int:
        try:
            found = await self._engine.call(Lane.QUICK, lambda api: api.inspect_container(name))
            try:
                return int(await self._meter.ask(120, limit=limit, **_where(found)))
            except EngineUnavailable:
                return await self._engine.call(Lane.IMAGES, lambda api: _by_the_engine(api, name))
        except Refusal as refusal:
            if refusal.http_status == 404:
                return 0
            raise

    async def meter_failure(self) -> str | None:
        try:
            await self._meter.ask(5, data_root="/")
        except EngineUnavailable as error:
            return str(error)
        return None

    def _seen_from_here(self, data_root: str) -> Room | None:
        with contextlib.suppress(OSError):  # The engine runs in a VM, or we run in a container.
            if self._engine.endpoint.path:
                return Room.of(os.statvfs(data_root))
        return None


def _where(found: dict[str, Any]) -> dict[str, object]:
    volumes = [each["Source"] for each in found.get("Mounts") or () if each["Type"] == "volume"]
    return {
        "container": found["Id"],
        "pid": found["State"]["Pid"],
        "upper": ((found.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir"),
        "mounts": [*volumes, *filter(None, map(found.get, _MOUNTED_FILES))],
        # A volume begins with the image's files, which are not the container's doing.
        "since": datetime.fromisoformat(found["State"]["StartedAt"]).timestamp(),
    }


def _by_the_engine(api: docker.APIClient, name: str) -> int:
    """For when the meter cannot run. It is slow, and misses volumes and deleted files."""
    rows = api.containers(all=True, size=True, filters={"name": name})
    return sum(row.get("SizeRw") or 0 for row in rows)
