"""A bounded queue of entries, and the thread that writes them in batches and answers queries."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

import structlog

from pool_server import metrics
from pool_server.pool.store import StateUnavailable
from pool_server.records.archive import Archive

A = TypeVarTuple("A")
T = TypeVar("T")
log = structlog.get_logger()
_Entry = tuple[Callable[..., object], tuple[Any, ...]]
_BACKLOG = 32 << 20
_OVERHEAD = 512


class Writer:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._thread = ThreadPoolExecutor(1, "records")
        self._pending: list[_Entry] = []
        self._size = 0
        self._turn = asyncio.Lock()  # One batch at a time, so that the bound holds on a slow disk.
        self._failing = False

    async def open(self) -> None:
        """Refuses a newer format. Any other trouble only costs records."""
        with contextlib.suppress(StateUnavailable):
            await self.read(lambda _: None)

    def add(self, size: int, entry: Callable[[sqlite3.Connection, *A], object], *args: *A) -> None:
        """`size` is the length of the text in `args`, and counts against the backlog."""
        if self._size > _BACKLOG:
            metrics.RECORDS_DROPPED.inc()
        else:
            self._size += size + _OVERHEAD
            self._pending.append((entry, args))

    async def flush(self) -> None:
        async with self._turn:
            batch, self._pending, self._size = self._pending, [], 0
            if batch:  # Shielded, so that a cancelled read does not drop the batch.
                await asyncio.shield(self._in_thread(lambda: self._write(batch)))

    async def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """It sees everything that was added before."""

        def ask() -> T:
            with self._archive.transaction() as db:
                return query(db)

        await self.flush()
        try:
            return await self._in_thread(ask)
        except (sqlite3.Error, OSError) as error:
            raise StateUnavailable(
                f"cannot read the records ({error}): check the state folder and its disk"
            ) from error

    async def prune(self) -> None:
        with contextlib.suppress(sqlite3.Error, OSError):
            await self._in_thread(lambda: self._archive.prune(time.time()))

    async def close(self) -> None:
        await self.flush()
        await self._in_thread(self._archive.close)
        self._thread.shutdown(wait=False)

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _write(self, batch: list[_Entry]) -> None:
        try:
            with self._archive.transaction(adding=True) as db:
                for entry, args in batch:
                    try:
                        entry(db, *args)
                    except ValueError:  # Such as text that has no UTF-8. The others are good.
                        metrics.RECORDS_DROPPED.inc()
        except (sqlite3.Error, OSError) as error:
            metrics.RECORDS_DROPPED.inc(len(batch))
            if not self._failing:
                log.warning("records are being dropped", error=str(error))
            self._failing = True
            return
        self._failing = False
        with contextlib.suppress(sqlite3.Error, OSError):
            if self._archive.is_over_budget():
                self._archive.prune(time.time())
