"""A container's files, as seen from outside it."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncGenerator, Callable
from importlib.resources import files
from pathlib import Path

from pool_protocol.errors import ContainerLost, EngineUnavailable, PoolFull
from pool_server.runtime import Disk, Room, usage
from pool_server.runtime.rootless.container import Container
from pool_server.runtime.rootless.host import PYTHON, Host, complaint, in_thread, run
from pool_server.runtime.rootless.process import paused

_COPY_FOLDER = files(__package__).joinpath("copy_folder.sh").read_text()
_COPY_AND_MEASURE = 'cp -a --reflink=auto -- "$1" "$2" && exec du -sk -- "$2"'
_MEASURE = """
import runpy, sys
_, program, upper, limit = sys.argv
print(runpy.run_path(program)["bytes_used"]([upper], limit=int(limit)))
"""
_SECONDS = 1800


class RootlessDisk(Disk):
    def __init__(self, host: Host, find: Callable[[str], Container | None]) -> None:
        self._host = host
        self._find = find

    async def room(self) -> Room | None:
        """A local disk answers from memory, in less time than a thread takes to wake."""
        return Room.of(os.fstatvfs(self._host.in_use))

    async def used(self, name: str, limit: int) -> int:
        """As the namespace's root, since an agent can close a folder to this user."""
        if not ((container := self._find(name)) and container.first):
            return 0
        proc = f"/proc/{container.first.pid}/root/proc" if container.running else None
        argv = [*self._host.as_root, *PYTHON, "-c", _MEASURE, usage.__file__, container.upper]
        done = await run([*argv, limit], _SECONDS)
        if done.returncode:
            raise EngineUnavailable(f"cannot measure {name}: {complaint(done)}")
        # Only the owner of the container's own namespace may look into its processes.
        deleted = await in_thread(lambda: usage.bytes_used([], proc, limit=limit))
        return int(done.stdout) + deleted


async def copy_changes(host: Host, container: Container, target: Path) -> int:
    """Copy the top layer of one moment, and give its size."""

    def copy() -> subprocess.CompletedProcess[bytes]:
        argv = [*host.as_root, "/bin/sh", "-c", _COPY_AND_MEASURE, "sh", container.upper, target]
        container.pause_mark.touch()
        try:
            with paused(container.first) if container.first else contextlib.nullcontext():
                return subprocess.run(argv, capture_output=True, timeout=_SECONDS, check=False)
        finally:
            container.pause_mark.unlink(missing_ok=True)

    done = await in_thread(copy)
    if not container.running:
        raise ContainerLost("the container stopped while its files were copied")
    if done.returncode:
        error = PoolFull if "No space left" in complaint(done) else EngineUnavailable
        raise error(f"cannot copy the container's files: {complaint(done)}")
    return int(done.stdout.split()[0]) << 10


async def copy_folder(host: Host, container: Container, folder: str) -> AsyncGenerator[bytes]:
    layers = ":".join(f"l/{number}" for number in range(len(container.layers) - 1))
    process = await asyncio.create_subprocess_exec(
        *(*host.as_root, "/bin/sh", "-c", _COPY_FOLDER, "sh", host.mount, layers, folder),
        cwd=container.folder,
        env={"PATH": os.environ.get("PATH", os.defpath)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdout
    try:
        while piece := await process.stdout.read(1 << 20):
            yield piece
        if status := await process.wait():
            raise EngineUnavailable(f"cannot copy {folder} out of the container: status {status}")
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
