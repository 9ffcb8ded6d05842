"""Evaluation logs on disk, bounded by age and by size."""

import asyncio
import codecs
import contextlib
import errno
import os
import re
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import BinaryIO

from pool_protocol.errors import FileNotFound
from pool_server.config.node import RecordSettings
from pool_server.pool.store import StateUnavailable

_ID = re.compile(r"[0-9a-f]{24}")
_BUFFER = 256 << 10
_RESERVE = 64 << 20


class LogFile:
    """A `Sink` that writes valid UTF-8. A failure to write is raised by `finish`."""

    def __init__(self, file: BinaryIO, limit: int, make_room: Callable[[int], None]) -> None:
        self._file, self._make_room = file, make_room
        self._room = limit
        self._pending = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._failure: OSError | None = None

    @property
    def overflowed(self) -> bool:
        return self._room < 0

    async def write(self, data: bytes) -> None:
        self._pending += data[: max(self._room, 0)]
        self._room -= len(data)
        if len(self._pending) >= _BUFFER:
            await asyncio.to_thread(self._flush, False)

    async def finish(self) -> None:
        await asyncio.to_thread(self._flush, True)
        if self._failure:
            raise self._failure

    def _flush(self, final: bool) -> None:
        data, self._pending = self._pending, bytearray()
        if self._failure:
            return
        try:
            text = self._decoder.decode(data, final).encode()
            self._make_room(len(text))
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            self._failure = error
            with contextlib.suppress(OSError):  # The script may run on for long, so free it now.
                os.ftruncate(self._file.fileno(), 0)


class EvaluationLogs:
    def __init__(self, folder: Path, settings: RecordSettings, longest: int) -> None:
        self._folder = folder
        self._ttl = settings.record_ttl
        self._budget = settings.log_budget
        self._longest = longest
        self._running: set[str] = set()

    @contextlib.asynccontextmanager
    async def new_id(self) -> AsyncIterator[str]:
        """An id whose log is kept from pruning while the block lasts."""
        evaluation_id = secrets.token_hex(12)
        self._running.add(evaluation_id)
        try:
            yield evaluation_id
        finally:
            self._running.discard(evaluation_id)

    def path(self, evaluation_id: str) -> Path:
        return self._folder / f"{evaluation_id}.log"

    @contextlib.asynccontextmanager
    async def writing(self, evaluation_id: str) -> AsyncIterator[LogFile]:
        def create() -> BinaryIO:
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            return self.path(evaluation_id).open("wb")

        try:
            file = await asyncio.to_thread(create)
            try:
                yield (log := LogFile(file, self._longest, self._make_room))
                await log.finish()
            finally:
                await asyncio.to_thread(file.close)
        except OSError as error:
            await self.remove(evaluation_id)
            raise self.unavailable(error) from error

    def unavailable(self, error: OSError) -> StateUnavailable:
        return StateUnavailable(
            f"cannot keep an evaluation's log in {self._folder} ({error.strerror}): "
            "free some room there, or lower --log-budget"
        )

    async def find(self, evaluation_id: str) -> Path:
        path = self.path(evaluation_id)
        if not _ID.fullmatch(evaluation_id) or not await asyncio.to_thread(path.is_file):
            raise FileNotFound(
                f"there is no log of an evaluation {evaluation_id}: old ones go by --record-ttl "
                "and --log-budget"
            )
        return path

    async def remove(self, evaluation_id: str) -> None:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self.path(evaluation_id).unlink)

    async def prune(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            await asyncio.to_thread(self._prune)

    def _prune(self) -> None:
        total, cutoff = 0, time.time() - self._ttl
        for stat, path in self._newest_first():
            total += max(stat.st_size, 4096)
            if (total > self._budget or stat.st_mtime < cutoff) and path.stem not in self._running:
                path.unlink()

    def _make_room(self, size: int) -> None:
        """Old logs give way, and none takes the room that leases need for their records."""

        def is_short() -> bool:
            disk = shutil.disk_usage(self._folder)
            return disk.free < size + min(_RESERVE, disk.total // 4)

        if not is_short():
            return
        for _, path in reversed(self._newest_first()):
            if path.stem not in self._running:
                path.unlink(missing_ok=True)
                if not is_short():
                    return
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _newest_first(self) -> list[tuple[os.stat_result, Path]]:
        logs = []
        for path in self._folder.glob("*.log"):
            with contextlib.suppress(FileNotFoundError):
                logs.append((path.stat(), path))
        return sorted(logs, key=lambda log: -log[0].st_mtime)
