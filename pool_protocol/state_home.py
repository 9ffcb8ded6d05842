"""Where a host keeps a pool's state by default. Many hosts may share one home folder."""

import contextlib
import hashlib
import mmap
import os
import socket
from pathlib import Path
from urllib.parse import quote

HOST_FILE = "host"
"""In a state folder. Its first line names the host that used the folder last."""


def default_folder(name: str, pool_name: str | None = None) -> Path:
    """`NAME@HOST`, unless this host wrote the plain `NAME` of earlier releases."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state").absolute()
    own, plain = home / f"{name}@{quote(socket.gethostname(), safe='')}", home / name
    with contextlib.suppress(OSError):
        if not own.exists() and _is_ours(plain.resolve(), pool_name):
            return plain
    return own


def derived_pool_name(folder: Path) -> str:
    place = hashlib.sha256(f"{socket.gethostname()}\0{folder}".encode()).hexdigest()
    return f"pool-{place[:12]}"


def _is_ours(folder: Path, pool_name: str | None) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if lines := (folder / HOST_FILE).read_text(errors="replace").splitlines():
            return lines[0] == socket.gethostname()
    # The pool's name is the only trace of its writer. The file is searched and not opened as a
    # database, which would be unsafe while a server on another host has it open.
    rows = [f"pool_name{each}".encode() for each in (derived_pool_name(folder), pool_name) if each]
    for path in (folder / "state.db", folder / "state.db-wal"):
        with (
            contextlib.suppress(FileNotFoundError, ValueError),  # An empty file cannot be mapped.
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            # SQLite writes the lengths of a row's two texts just before them.
            if any(content.find(_lengths(row) + row) >= 0 for row in rows):
                return True
    return False


def _lengths(row: bytes) -> bytes:
    """The last byte of the value's length, so that `node1` does not match `node10`."""
    return bytes([(13 + 2 * (len(row) - len("pool_name"))) & 0x7F])
