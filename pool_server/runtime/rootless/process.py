"""A process that outlives the server, and that a later server finds again."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

_BOOT = Path("/proc/sys/kernel/random/boot_id")
_STOP_SECONDS = 2


class Process:
    """It is held by a descriptor, so no signal can reach another that was given its pid."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.descriptor = os.pidfd_open(pid)

    def __del__(self) -> None:
        if hasattr(self, "descriptor"):
            os.close(self.descriptor)

    @classmethod
    def find(cls, identity: str) -> Self | None:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError, ValueError):
            if (found := cls(int(identity.partition(" ")[0]))).identity() == identity:
                return found
        return None

    def identity(self) -> str:
        started = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{self.pid} {int(started)} {_BOOT.read_text().strip()}"

    def has_ended(self, within: float = 0) -> bool:
        watch = select.poll()
        watch.register(self.descriptor, select.POLLIN)
        return bool(watch.poll(within * 1000))

    def kill(self) -> None:
        _send(self.descriptor, signal.SIGKILL)


@contextlib.contextmanager
def paused(first: Process) -> Iterator[None]:
    """Stop every process of a container. Parents stop first and go on last, so none notices."""
    stopped: dict[int, None] = {}
    deadline = time.monotonic() + _STOP_SECONDS
    try:
        # A process stops only once its system call is over, and may have forked by then.
        while time.monotonic() < deadline:
            moving = False
            for pid, descriptor in _members(first):
                if _is_moving(descriptor):
                    _send(descriptor, signal.SIGSTOP)
                    stopped[pid], moving = None, True
            if not moving:
                break
            time.sleep(0.001)
        yield
    finally:
        for pid, descriptor in _members(first, reverse=True):
            if pid in stopped:
                _send(descriptor, signal.SIGCONT)


def resume(first: Process) -> None:
    for _, descriptor in _members(first, reverse=True):
        _send(descriptor, signal.SIGCONT)


def _members(first: Process, *, reverse: bool = False) -> Iterator[tuple[int, int]]:
    """Each one's pid in the container, and a descriptor that takes signals."""
    proc = Path(f"/proc/{first.pid}/root/proc")
    try:
        pids = sorted((int(each.name) for each in proc.glob("[0-9]*")), reverse=reverse)
    except OSError:
        return
    for pid in pids:
        try:
            descriptor = os.open(proc / str(pid), os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            continue
        try:
            if not first.has_ended():  # Else the path may have led to another's /proc.
                yield pid, descriptor
        finally:
            os.close(descriptor)


def _is_moving(descriptor: int) -> bool:
    try:
        stat = Path(f"/proc/self/fd/{descriptor}/stat").read_bytes()
    except OSError:
        return False
    return stat.rpartition(b")")[2][1:2] not in b"TtZX"


def _send(descriptor: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(descriptor, number)
