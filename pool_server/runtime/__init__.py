"""What the pool needs of a container engine. A package beside this serves each engine.

That package's `runtime.make(settings, pool_name)` gives the `Runtime`.

A runtime raises only the protocol's errors: `EngineUnavailable` when the engine does not answer,
`ContainerLost` when a container is not running, `BadRequest` for an image that cannot run, and so
on. Every call has a time limit.
"""

import math
import os
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Protocol, Self

from pool_protocol.errors import BadRequest
from pool_server.runtime.usage import FILE_COST

POOL_LABEL = "swe-pool.pool"
STDOUT, STDERR = 1, 2
_FEW_INODES = 1000


class Trapped(Exception):
    """Something in a container's files keeps the engine from starting a process there."""


class Ability(Enum):
    """What only some runtimes can do. Each value ends the sentence "this runtime cannot"."""

    IMAGES = "pull and show images"
    ARCHIVES = "load an image from an archive: use `docker load`, or --runtime rootless"
    BUILD = "build an image from a Dockerfile"
    SNAPSHOTS = "keep a container's files as an image"
    COPY = "copy files out of a container in which nothing runs"
    ROOT = "run as root in an image whose USER is another"
    PROCESS_LIMIT = "limit a container's processes"
    MEMORY_LIMIT = "limit a container's memory: `swe-pool doctor` says why"
    CPU_LIMIT = "limit a container's CPU time: `swe-pool doctor` says why"
    OCI_RUNTIME = "choose an OCI runtime"
    ALLOW = "enforce an allow list, or narrow a lease's network"
    QUICK_STREAMS = "start a process in a container within milliseconds"
    PACING = "pace its own creates and removals"


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    """What may differ between two containers of one pool."""

    image: str
    network: str
    memory: int
    cpus: float
    env: tuple[tuple[str, str], ...] = ()
    """For the image's own command, where that is the first process."""
    allow: tuple[str, ...] = ()
    """What it reaches besides, under `none` or `public`. Each is a `Destination`."""
    may_open: bool = False
    """Even under `none` it is filtered, so that `narrow` can give it `public` for its tests."""
    disk: int = 0
    """The bytes that it may write, in its volumes too. With 0 the spec names no limit."""

    @property
    def cores(self) -> int:
        """How many it is to see."""
        return math.ceil(self.cpus)


@dataclass(frozen=True, slots=True)
class ContainerState:
    name: str
    id: str
    running: bool
    image_id: str = ""
    addresses: tuple[str, ...] = ()
    out_of_memory: bool = False
    """It was stopped for passing its own memory limit."""
    out_of_disk: bool = False
    """It was stopped for passing its own disk limit."""
    reason: str = ""
    """Why it is not running, for an error message."""
    ended_inside: bool = False
    """It stopped, and neither the engine nor anybody through it is known to have stopped it."""
    killed_at: float = 0
    """When, if that was by a SIGKILL, which may also have come from the host."""


@dataclass(frozen=True, slots=True)
class ImageInfo:
    id: str
    size: int
    command: tuple[str, ...] = ()
    """Its entrypoint and command, as the engine would run them."""
    workdir: str = ""
    volumes: tuple[str, ...] = ()
    parent: str = ""
    """The id of the image that it is a snapshot of."""


class Stream(Protocol):
    """The standard streams of one process in a container.

    The process must keep stdout and stderr open: containerd ends stdin when either closes.
    """

    @property
    def closed(self) -> bool:
        """Whether the far end is known to be gone. It turns true with nobody reading."""

    async def write(self, data: bytes) -> None:
        """Send to stdin, with back-pressure. On a broken stream do nothing: `read` tells."""

    async def read(self) -> tuple[int, bytes] | None:
        """The next piece of STDOUT or STDERR, or None once the stream has ended or broken."""

    async def exit_status(self) -> int | None:
        """After the end: the process's status, or None if it was the connection that ended."""

    def close(self) -> None:
        """Hang up, which gives the process an end of file."""


class ImageStore:
    """An engine's images. A runtime overrides the methods that its abilities promise."""

    async def inspect(self, name: str) -> ImageInfo | None:
        return None

    async def size_on_disk(self, image: ImageInfo) -> int:
        """Where that is more than `size`, and too slow to find for every `inspect`."""
        return image.size

    async def pull(self, name: str) -> None:
        """Raises `ImageNotFound` or `RegistryUnavailable`, with `retry_after` if throttled."""
        raise NotImplementedError

    async def build(self, context: bytes, spec: ContainerSpec) -> None:
        """Make `spec.image` from a gzipped tar file, with each step in a container like `spec`."""
        raise NotImplementedError

    async def ids(self) -> dict[str, str]:
        """Of every image, by name."""
        return {}

    async def remove(self, name: str) -> bool:
        """Drop the name, and the image with its last name. False if a container needs it."""
        return True

    async def snapshot(self, container: str, name: str) -> ImageInfo:
        """Keep a container's files as an image."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Room:
    """Of the file systems that hold containers' files. `size` and `free` are the least of any."""

    size: int
    free: int
    taken: int
    """It grows by at least what any container writes."""

    @classmethod
    def of(cls, *found: os.statvfs_result) -> Self:
        disks = {each.f_blocks * each.f_frsize: each for each in found}
        free, taken = [], 0
        for each in disks.values():
            has_inodes = not each.f_files or each.f_favail >= _FEW_INODES  # btrfs counts none.
            free.append(each.f_bavail * each.f_frsize if has_inodes else 0)
            taken += (each.f_blocks - each.f_bfree) * each.f_frsize
            taken += (each.f_files - each.f_ffree) * FILE_COST
        return cls(min(disks), min(free), taken)


class Disk:
    """What the pool enforces disk limits by. As it stands, it leaves them to the runtime."""

    async def room(self) -> Room | None:
        """None if the disk cannot be seen. It is asked ten times a second."""
        return None

    async def used(self, name: str, limit: int) -> int:
        """What a container has written and still holds. Counting may stop at `limit`."""
        return 0


class Runtime(Protocol):
    """One pool's containers on one engine. It never touches another pool's."""

    @property
    def abilities(self) -> frozenset[Ability]: ...

    @property
    def images(self) -> ImageStore: ...

    @property
    def disk(self) -> Disk: ...

    async def ping(self) -> None: ...

    async def create(self, name: str, spec: ContainerSpec, main: Sequence[str]) -> ContainerState:
        """Start a labelled container whose first process is `main`.

        After any failure the caller removes it by name.
        """

    async def narrow(self, name: str, network: str, allow: Sequence[str]) -> None:
        """Cut a running container's reach, or use its `may_open`. It needs `Ability.ALLOW`."""

    async def remove(self, name: str) -> None:
        """Return only once the container and its volumes are gone, or never were."""

    async def inspect(self, name: str) -> ContainerState | None: ...

    async def containers(self) -> list[ContainerState]:
        """All that carry the pool's label, running or not."""

    async def open_stream(self, name: str, argv: Sequence[str], user: str | None) -> Stream: ...

    def copy_folder(self, name: str, folder: str) -> AsyncGenerator[bytes]:
        """With `Ability.COPY`: a tar stream of what the folder holds, or nothing if it is gone."""

    async def close(self) -> None: ...


def require(runtime: Runtime, ability: Ability, asked_by: str) -> None:
    if ability not in runtime.abilities:
        raise BadRequest(f"{asked_by}: this pool's runtime cannot {ability.value}")
