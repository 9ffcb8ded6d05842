"""Copies of large sources, kept between starts. Any fault here only costs a new reading."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import pool_protocol

MAX_BYTES = 16 << 30
MAX_FILES = 64


@cache
def reader_version() -> str:
    """A digest of the code that decides which rows are sound, and what their ids are."""
    digest = hashlib.sha256(sys.version.encode())
    for package in (__file__, pool_protocol.__file__):
        for path in sorted(Path(package).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


class Shelf:
    """The place of one source's copy. A copy is replaced whole, and never changed."""

    def __init__(self, source: str) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        self._folder = home / "swe-pool" / "tasks"
        self._path = self._folder / hashlib.sha256(os.fsencode(source)).hexdigest()[:32]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Of processes that start together, one reads the source and the rest use its copy."""
        with ExitStack() as stack:
            with suppress(OSError):
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                lock = stack.enter_context(self._path.with_suffix(".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def open(self) -> IO[bytes]:
        """Raises OSError where there is no copy that only this user could have written."""
        file = self._path.open("rb")
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            file.close()
            raise PermissionError(self._path)
        with suppress(OSError):
            os.utime(file.fileno())
        return file

    def keep(self, copy: IO[bytes]) -> None:
        size, draft = copy.seek(0, os.SEEK_END), self._path.with_suffix(f".{os.urandom(8).hex()}")
        with suppress(OSError):
            self._path.unlink(missing_ok=True)
            # The images need this disk more.
            if size > min(MAX_BYTES, shutil.disk_usage(self._folder).free // 2):
                return
            self._make_room(size)
            try:
                with os.fdopen(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as file:
                    copy.seek(0)
                    shutil.copyfileobj(copy, file)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """The least recently used go first. A process that has one open can still read it."""
        found = [(path.stat(), path) for path in self._folder.iterdir()]
        found.sort(key=lambda entry: entry[0].st_mtime_ns, reverse=True)
        for count, (status, path) in enumerate(found, 2):
            size += status.st_size
            if size > MAX_BYTES or count > MAX_FILES:
                path.unlink(missing_ok=True)
