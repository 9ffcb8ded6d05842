"""Gives each container its own few cores of a larger machine, and files that list only those."""

import asyncio
import io
import os
import posixpath
import random
import tarfile
from collections import Counter
from typing import Any

import docker
import structlog

from pool_server.runtime import POOL_LABEL, ContainerSpec, cores
from pool_server.runtime.docker.engine import Engine, Lane, Refusal

log = structlog.get_logger()
_FOLDER = "swe-pool-cores"


class Pinning:
    def __init__(self, engine: Engine, pool_name: str, *, lay_files: bool) -> None:
        self._lay_files = lay_files
        self._engine = engine
        self._pool_name = pool_name
        self._available: list[int] = []
        self._pinned: dict[str, list[int]] = {}
        self._load: Counter[int] = Counter()
        self._writing = asyncio.Lock()
        self._paths: dict[int, list[str]] = {}
        """By the size of a window, the paths for which the engine's machine has files."""

    async def pin(self, name: str, spec: ContainerSpec) -> dict[str, Any]:
        """What the container's `HostConfig` gains."""
        facts = await self._engine.facts()
        if not (facts.has_cpusets and 0 < spec.cores < facts.cores):
            return {}
        self._available = self._available or usual_cores(facts.cores)
        windows = self._windows(spec.cores)
        # At random among the least used, since other pools may share the engine.
        random.shuffle(windows)
        self.release(name)
        chosen = min(windows, key=lambda window: sum(map(self._load.__getitem__, window)))
        self._pinned[name] = chosen
        self._load.update(chosen)
        if not self._lay_files:
            return {"CpusetCpus": cores.as_list(chosen)}
        folder = posixpath.join(facts.data_root, _FOLDER)
        async with self._writing:
            if spec.cores not in self._paths:
                self._paths[spec.cores] = await self._write_views(name, folder, spec, facts.cores)
            paths = self._paths[spec.cores]
        mounts = [
            {"Type": "bind", "ReadOnly": True, "Target": path}
            | {"Source": f"{folder}/{_file_name(chosen, path)}"}
            for path in paths
        ]
        return {"CpusetCpus": cores.as_list(chosen), "Mounts": mounts}

    def release(self, name: str) -> None:
        self._load.subtract(self._pinned.pop(name, ()))

    def learns_from(self, refusal: Refusal) -> bool:
        """Whether a create that was refused may work with another `pin`."""
        if refusal.mentions("requested cpus are not available"):  # The engine is itself confined.
            self._available = cores.from_list(refusal.explanation.rpartition("available: ")[2])
        elif not refusal.mentions(_FOLDER):
            return False
        self._paths.clear()
        return True

    def _windows(self, count: int) -> list[list[int]]:
        return [cores.window(self._available, count, at) for at in range(len(self._available))]

    async def _write_views(
        self, name: str, folder: str, spec: ContainerSpec, machine: int
    ) -> list[str]:
        """Through a container that never starts, which works wherever the engine is.

        It borrows the name of the one to come, so that the pool does not take it for an orphan.
        """
        windows = self._windows(spec.cores)
        config = {
            "Image": spec.image,
            "Entrypoint": ["true"],
            "Labels": {POOL_LABEL: self._pool_name},
            # With `z`, SELinux lets every container read the files.
            "HostConfig": {"Binds": [f"{folder}:/{name}:z"], "NetworkMode": "none"},
        }

        def write(api: docker.APIClient) -> list[str]:
            is_here = self._engine.endpoint.path and os.cpu_count() == machine
            known = cores.of_this_machine() if is_here else {}
            api.create_container_from_config(config, name)
            try:
                api.put_archive(name, f"/{name}", _archive(windows, known))
            finally:
                api.remove_container(name, v=True, force=True)
            return list(cores.views(windows[0], known))

        try:
            return await self._engine.call(Lane.CONTAINERS, write)
        except Refusal as refusal:
            if refusal.http_status != 403:
                raise
            log.warning("the engine allows no bind mount", error=refusal.explanation)
            return []


def usual_cores(count: int) -> list[int]:
    """The engine says only how many it has. One in the server's own cpuset has the server's."""
    own = sorted(getattr(os, "sched_getaffinity", lambda _: ())(0))
    return own if len(own) == count else list(range(count))


def _file_name(window: list[int], path: str) -> str:
    return f"{posixpath.basename(path)}-{cores.as_list(window).replace(',', '+')}"


def _archive(windows: list[list[int]], machine: dict[str, str]) -> bytes:
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for window in windows:
                for path, text in cores.views(window, machine).items():
                    entry = tarfile.TarInfo(_file_name(window, path))
                    entry.size = len(data := text.encode())
                    archive.addfile(entry, io.BytesIO(data))
        return packed.getvalue()
