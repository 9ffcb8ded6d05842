"""Keeps a state folder to one server, also where it lies on a network file system."""

import contextlib
import fcntl
import os
import socket
import sqlite3
import time
from pathlib import Path

from pool_protocol.errors import PoolError
from pool_protocol.state_home import HOST_FILE

NETWORK_KINDS = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "afs",
    "wekafs",
    "panfs",
    "9p",
    "virtiofs",
    "fuse.",
)
SILENCE = 30
"""Seconds after its last sign of life at which another host's server counts as gone."""
_CURE = "stop it, or name another with --state-dir"


def network_kind(folder: Path) -> str | None:
    """The type of its file system, if that may be shared with other hosts."""
    kind, longest = "", -1
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines():
            _, at, named, *_ = line.split()
            if folder.is_relative_to(at := at.replace("\\040", " ")) and len(at) >= longest:
                kind, longest = named, len(at)
    return kind if kind.startswith(NETWORK_KINDS) else None


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    if network_kind(path):  # The write-ahead log then needs no shared memory, which those lack.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


class Tenancy:
    """A lock, and a file that shows signs of life, since a lock may hold on only one host."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / HOST_FILE
        self._me = f"{socket.gethostname()}\n{_boot()}\n"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._is_shared = bool(network_kind(folder))
        self._lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            self._take()
        except BaseException:
            os.close(self._lock)
            raise

    def renew(self) -> None:
        if self._is_shared:
            with contextlib.suppress(OSError):
                os.utime(self._path)

    def close(self) -> None:
        if self._is_shared:
            with contextlib.suppress(OSError):
                os.utime(self._path, (0, 0))  # The next host need not wait.
        os.close(self._lock)

    def _take(self) -> None:
        last = ""
        with contextlib.suppress(FileNotFoundError):
            last = self._path.read_text(errors="replace")
        elsewhere = self._is_shared and last not in ("", self._me)
        where = f" on {last.splitlines()[0]}" if elsewhere else ""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if elsewhere and self._shows_life():
                raise BlockingIOError
        except BlockingIOError:
            raise PoolError(
                f"another server{where} is using the state folder {self._folder}: {_CURE}"
            ) from None
        with contextlib.suppress(OSError):  # A full disk must not keep leases from their server.
            if last != self._me:
                self._path.write_text(self._me)
        self.renew()

    def _shows_life(self) -> bool:
        """A holder that crashed a moment ago is waited out. Both times are the file server's."""
        os.utime(self._lock)
        first = _touched_at(self._path)
        deadline = time.monotonic() + SILENCE - max(0, os.fstat(self._lock).st_mtime - first)
        while time.monotonic() < deadline:
            time.sleep(0.25)
            if (now := _touched_at(self._path)) != first:
                return now > 0
        return False


def _touched_at(path: Path) -> float:
    with path.open("rb") as file:  # Opening it makes NFS ask the server again.
        return os.fstat(file.fileno()).st_mtime


def _boot() -> str:
    """Tells apart two machines of one name."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""
