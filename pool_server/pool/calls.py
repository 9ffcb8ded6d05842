"""At most once: a repeated call joins the running one, or gets its stored reply."""

import asyncio
import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from pool_protocol.errors import BadRequest, LeaseNotFound, OutcomeUnknown
from pool_protocol.operations import Repeat
from pool_server import metrics
from pool_server.background import Background, outcome_of
from pool_server.pool.store import StateUnavailable, Store

KEY_TTL = 3600.0
"""Seconds for which a key is remembered."""
MAX_KEYS = 1_000_000
_BATCH = 2000
_ABANDONED_KEYS = 4096


@dataclass(frozen=True, slots=True)
class Encoded:
    """A reply, ready to send or to store."""

    status: int
    body: bytes
    packed: bool = False
    """Whether `body` is compressed."""


Work = Callable[[], Awaitable[Encoded]]
"""It raises only errors that allow a retry. Any other error is its reply, and is stored."""


@dataclass(eq=False, slots=True)
class _Running:
    digest: bytes
    kind: Repeat = Repeat.EFFECT
    answer: asyncio.Future[Encoded] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] | None = None
    listeners: int = 0


_CURRENT: ContextVar[_Running | None] = ContextVar("call", default=None)


def awaited() -> Callable[[], bool]:
    """Gives a test of whether any caller is still waiting for the call that is now running."""
    call = _CURRENT.get()
    return lambda: call is None or call.listeners > 0


class Calls:
    def __init__(self, store: Store, budget: int) -> None:
        self._store = store
        self._budget = budget
        self._background = Background()
        self._keyed: dict[bytes, _Running] = {}
        self._keyless: dict[bytes, list[_Running]] = {}
        self._abandoned: dict[bytes, None] = {}
        self._stored_bytes: int | None = None  # The store's thread owns it.

    async def run(self, kind: Repeat, key: str | None, digest: bytes, work: Work) -> Encoded:
        """`digest` stands for the whole request."""
        if key is None:
            return await (work() if kind is Repeat.GRANT else self._run_keyless(digest, work))
        hashed = _hashed(key)
        call = self._keyed.get(hashed)
        if call is None:
            call = self._keyed[hashed] = _Running(digest, kind)
            call.task = self._spawn(call, self._run_keyed(hashed, call, work))
        elif call.digest != digest:
            raise _reused()
        else:
            metrics.REPLAYS.inc()
        try:
            return await self._listen(call)
        finally:
            if not call.listeners and not call.answer.done():
                self._drop_grant(hashed)

    def abandon(self, key: str) -> None:
        """Drop the allocation under `key`, whether it is waiting, starting or still on its way."""
        self._abandoned[hashed := _hashed(key)] = None
        if len(self._abandoned) > _ABANDONED_KEYS:
            del self._abandoned[next(iter(self._abandoned))]
        self._drop_grant(hashed)

    async def known(self, keys: set[str]) -> set[str]:
        """Those of `keys` under which a call is running, or has succeeded."""
        hashed = {_hashed(key): key for key in keys}
        running = {key for digest, key in hashed.items() if digest in self._keyed}

        def succeeded(db: sqlite3.Connection) -> set[str]:
            query = "SELECT 1 FROM calls WHERE key = ? AND status = 200"
            return {key for name, key in hashed.items() if db.execute(query, (name,)).fetchone()}

        try:
            return running | await self._store.run(succeeded)
        except StateUnavailable:
            return running

    async def prune(self) -> None:
        while await self._store.run(self._prune):
            pass

    async def stop(self, grace: float) -> None:
        await self._background.stop(grace)

    def _drop_grant(self, key: bytes) -> None:
        call = self._keyed.get(key)
        if call and call.kind is Repeat.GRANT and call.task and not call.answer.done():
            del self._keyed[key]
            call.task.cancel()

    async def _run_keyless(self, digest: bytes, work: Work) -> Encoded:
        """With no key, a request joins an equal running one only if that one's caller has left."""
        copies = self._keyless.setdefault(digest, [])
        call = next((copy for copy in copies if not copy.listeners), None)
        if call:
            metrics.REPLAYS.inc()
            return await self._listen(call)

        async def run(call: _Running) -> None:
            try:
                call.answer.set_result(await work())
            finally:
                copies.remove(call)
                if not copies:
                    del self._keyless[digest]

        copies.append(call := _Running(digest))
        self._spawn(call, run(call))
        return await self._listen(call)

    async def _run_keyed(self, key: bytes, call: _Running, work: Work) -> None:
        kind = call.kind
        try:
            if earlier := await self._store.run(lambda db: _look_up(db, kind, key, call.digest)):
                metrics.REPLAYS.inc()
                call.answer.set_result(earlier)
                return
            if kind is Repeat.GRANT and key in self._abandoned:
                raise LeaseNotFound(
                    "the leases under this Idempotency-Key were closed: use a new one"
                )
            try:
                answer = await work()
            except Exception as error:
                if kind is Repeat.EFFECT and getattr(error, "retryable", False):
                    await self._store.execute("DELETE FROM calls WHERE key = ?", key)
                raise
            # The caller need not wait for the disk: until it is written, repeats find it here.
            call.answer.set_result(answer)
            with contextlib.suppress(StateUnavailable):
                await self._store.run(lambda db: self._remember(db, key, call.digest, answer))
        finally:
            if self._keyed.get(key) is call:
                del self._keyed[key]

    def _spawn(self, call: _Running, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def settle(task: asyncio.Task[None]) -> None:
            if not call.answer.done():
                error = None if task.cancelled() else task.exception()
                call.answer.set_exception(error or OutcomeUnknown("the call was dropped midway"))
                call.answer.exception()  # Nobody may be left to see it.

        token = _CURRENT.set(call)
        task = self._background.spawn(work, for_request=True)
        _CURRENT.reset(token)
        task.add_done_callback(settle)
        return task

    async def _listen(self, call: _Running) -> Encoded:
        call.listeners += 1
        try:
            return await outcome_of(call.answer)
        finally:
            call.listeners -= 1

    def _remember(self, db: sqlite3.Connection, key: bytes, digest: bytes, answer: Encoded) -> None:
        db.execute(
            "REPLACE INTO calls (key, digest, at, status, packed, body) VALUES (?, ?, ?, ?, ?, ?)",
            (key, digest, time.time(), answer.status, answer.packed, answer.body),
        )
        if self._stored_bytes is None:
            (self._stored_bytes,) = db.execute("SELECT total(length(body)) FROM calls").fetchone()
        else:
            self._stored_bytes += len(answer.body)
        # The key outlives its reply, so that a repeat is refused rather than run.
        while self._stored_bytes > self._budget:
            oldest = "SELECT id, length(body) FROM calls WHERE body IS NOT NULL ORDER BY id LIMIT 1"
            if not (row := db.execute(oldest).fetchone()):
                self._stored_bytes = 0
                break
            db.execute("UPDATE calls SET body = NULL WHERE id = ?", (row[0],))
            self._stored_bytes -= row[1]

    def _prune(self, db: sqlite3.Connection) -> bool:
        """Forget one batch of the oldest keys. True if there may be more."""
        (newest,) = db.execute("SELECT max(id) FROM calls").fetchone()
        oldest = db.execute("SELECT id, at, length(body) FROM calls ORDER BY id LIMIT ?", (_BATCH,))
        cutoff, last, count = time.time() - KEY_TTL, None, 0
        for row_id, at, size in oldest.fetchall():
            if at > cutoff and row_id > newest - MAX_KEYS:
                break
            last, count = row_id, count + 1
            if self._stored_bytes:
                self._stored_bytes -= size or 0
        if last is not None:
            db.execute("DELETE FROM calls WHERE id <= ?", (last,))
        return count == _BATCH


def _look_up(db: sqlite3.Connection, kind: Repeat, key: bytes, digest: bytes) -> Encoded | None:
    row = db.execute(
        "SELECT digest, status, body, packed FROM calls WHERE key = ?", (key,)
    ).fetchone()
    if row is None:
        if kind is Repeat.EFFECT:
            db.execute(
                "INSERT INTO calls (key, digest, at) VALUES (?, ?, ?)", (key, digest, time.time())
            )
        return None
    if row[0] != digest:
        raise _reused()
    if row[2] is not None:
        return Encoded(row[1], row[2], bool(row[3]))
    if row[1] is None:
        raise OutcomeUnknown(
            "the server stopped while this call may have been running: look at its effects "
            "before sending it again with a new key"
        )
    raise OutcomeUnknown("this call has run, and its reply is no longer stored (--reply-budget)")


def _hashed(key: str) -> bytes:
    return hashlib.blake2b(key.encode(errors="surrogateescape"), digest_size=16).digest()


def _reused() -> BadRequest:
    return BadRequest("Idempotency-Key: this key was used for another request; make one a call")
