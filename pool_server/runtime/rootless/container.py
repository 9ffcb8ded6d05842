"""One container: its folder, and the processes that keep it. All of this blocks."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, Self

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime import ContainerState
from pool_server.runtime.rootless import cgroups
from pool_server.runtime.rootless.images import Image
from pool_server.runtime.rootless.process import Process, resume

_KILLED = 137
_DYING_SECONDS = 60
_ROLES = ("keeper", "first", "uplink")


@dataclass(slots=True)
class Record:
    """What a later server needs of a container."""

    image: Image | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    names: Mapping[str, Sequence[str]] | None = None
    """What its rules know by name. None if it has only its loopback."""
    user: tuple[int, int] = (0, 0)
    """The uid and gid of its first process."""
    processes: dict[str, str] = field(default_factory=dict)


class Container:
    def __init__(self, folder: Path, record: Record) -> None:
        self.name = folder.name
        self.folder = folder
        self.record = record
        self.door = folder / "door"
        """The FIFOs. The container sees this folder, and cannot change it."""
        self.upper = folder / "upper"
        self.pause_mark = folder / "paused"
        self.keeper: Process | None = None
        """bwrap, which stays outside and notes how the first process ends."""
        self.first: Process | None = None
        self.uplink: Process | None = None
        self.ended_at = 0.0
        """When the first process ended, if that was seen and was not this server's doing."""
        self._children: list[subprocess.Popen[bytes]] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / "record").read_bytes().splitlines()[-1])
            record = Record(**saved | {"image": Image(**saved["image"])})
        except (OSError, ValueError, IndexError):  # The server died as it made this one.
            record = Record()
        container = cls(folder, record)
        for role, identity in record.processes.items():
            setattr(container, role, Process.find(identity))
        if container.first and container.pause_mark.exists():
            resume(container.first)
            container.pause_mark.unlink()
        return container

    def save(self) -> None:
        """A line is added, since ext4 flushes a file that takes another's place."""
        for role in _ROLES:
            if role not in self.record.processes and (process := getattr(self, role)):
                self.record.processes[role] = process.identity()
        with (self.folder / "record").open("a") as file:
            file.write(f"{json.dumps(asdict(self.record))}\n")

    @property
    def processes(self) -> list[Process]:
        return [each for each in (self.first, self.uplink, self.keeper) if each]

    @property
    def running(self) -> bool:
        whole = self.first and len(self.processes) == len(self.record.processes)
        return bool(whole) and not any(each.has_ended() for each in self.processes)

    @property
    def layers(self) -> list[Path]:
        return [self.upper, *map(Path, self.record.image.layers if self.record.image else ())]

    def spawn(
        self, argv: Sequence[str], stdio: int, errors: int | IO[bytes], **options: Any
    ) -> Process:
        """In a session of its own, so that Ctrl-C at the server's terminal spares it."""
        child = subprocess.Popen(
            argv,
            stdin=stdio,
            stdout=stdio,
            stderr=errors,
            cwd=self.folder,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
            **options,
        )
        self._children.append(child)
        return Process(child.pid)

    def state(self) -> ContainerState:
        image = f"sha256:{self.record.image.id}" if self.record.image else ""
        if self.running:
            return ContainerState(self.name, self.name, True, image)
        status = self._status()
        # From inside, only a lack of memory can bring a SIGKILL upon the first process.
        out_of_memory = status in (None, _KILLED) and cgroups.oom_kills(self.record.groups) > 0
        reason, inside = "it was stopped from outside the pool", False
        if status not in (None, _KILLED):
            reason, inside = f"its first process exited with {status}", True
        elif out_of_memory:
            reason, inside = "it ran out of memory", bool(self.ended_at)
        return ContainerState(
            self.name,
            self.name,
            False,
            image,
            out_of_memory=out_of_memory,
            reason=reason,
            ended_inside=inside,
            killed_at=self.ended_at if out_of_memory else 0,
        )

    def kill(self) -> None:
        """The kernel ends the rest of the container with its first process."""
        for process in (self.first or self.keeper, self.uplink):
            if process:
                process.kill()

    def end(self) -> None:
        self.kill()
        deadline = time.monotonic() + _DYING_SECONDS
        if not all(each.has_ended(max(0, deadline - time.monotonic())) for each in self.processes):
            raise EngineUnavailable(f"the processes of {self.name} have not ended yet")
        for child in self._children:
            child.wait()
        cgroups.remove(self.record.groups)

    def _status(self) -> int | None:
        if self.keeper:
            self.keeper.has_ended(1)
        with contextlib.suppress(OSError):
            if found := re.search(r'"exit-code": (\d+)', (self.folder / "status").read_text()):
                return int(found[1])
        return None
