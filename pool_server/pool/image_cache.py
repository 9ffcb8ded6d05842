"""What is the same in every container of an image, worked out once: its login, its base,
and whether it has a future to hide.

This is a cache. What it loses is worked out again in a new container.
"""

import asyncio
import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from pool_protocol.errors import EngineUnavailable
from pool_server.pool.store import StateUnavailable, Store
from pool_server.sandbox.history import Future
from pool_server.sandbox.login import Login, capture_login
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox
from pool_server.sandbox.tree import Base, capture_base

BUDGET = 1 << 30
_FORMAT = 2  # Part of each key, so that a new form of a fact never meets an old one.
_GUARD = hashlib.sha256(program("hide_future").encode()).hexdigest()[:16]
_FUTURES_AT_HAND = 10_000
_GUESS = ""


class ImageCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._used: dict[str, float] = {}
        self._futures: dict[str, Future] = {}
        self._grew = True

    async def base(self, image: str, cwd: str, leased_cwd: str, form: int = _FORMAT) -> Base | None:
        for folder in dict.fromkeys((cwd, leased_cwd, _GUESS)):
            if found := await self._get(_key(image, "base", folder, form=form)):
                base = Base.from_bytes(found)
                if folder == cwd or base.covers(cwd):
                    return base
        return None

    async def leased_base(self, image: str, cwd: str, leased_cwd: str) -> Base | None:
        """As `base`, but a lease that an earlier release granted keeps the one it began with."""
        base = await self.base(image, cwd, leased_cwd)
        if base or await self._get(_key(image, "base", leased_cwd)):
            return base
        return await self.base(image, cwd, leased_cwd, form=1)

    async def future(self, image: str, cwd: str) -> Future | None:
        """Every lease asks, so the answer is kept in memory too."""
        key = _key(image, "future", _GUARD, cwd)
        if key in self._futures:
            self._used[key] = time.time()
        elif found := await self._get(key):
            self._futures[key] = Future(found.decode())
        return self._futures.get(key)

    async def note_future(self, image: str, cwd: str, future: Future) -> None:
        key = _key(image, "future", _GUARD, cwd)
        self._futures[key] = future
        await self._put(key, future.encode())

    async def learn_login(self, image: str, unused: Sandbox) -> Login:
        async def capture() -> bytes:
            if (login := await capture_login(unused)) is None:
                raise EngineUnavailable("the image's login profile hangs, or was killed")
            return login.to_bytes()

        return Login.from_bytes(await self._once(_key(image, "login"), capture))

    async def note_login(self, image: str, login: Login) -> None:
        await self._put(_key(image, "login"), login.to_bytes())

    async def learn_base(self, image: str, cwd: str, unused: Sandbox) -> Base:
        async def capture() -> bytes:
            return (await capture_base(unused, cwd)).to_bytes()

        base = Base.from_bytes(await self._once(_key(image, "base", cwd), capture))
        if not base.top and cwd != _GUESS:
            # Workers that cannot name a folder on allocate will name it on diff.
            await self.learn_base(image, _GUESS, unused)
        return base

    async def prune(self) -> None:
        used, self._used = self._used, {}
        grew, self._grew = self._grew, False
        if len(self._futures) > _FUTURES_AT_HAND:
            self._futures.clear()

        def prune(db: sqlite3.Connection) -> None:
            db.executemany("UPDATE facts SET used_at = ?2 WHERE key = ?1", used.items())
            total = 0
            newest = "SELECT key, length(value) FROM facts ORDER BY used_at DESC"
            for key, size in db.execute(newest).fetchall() if grew else ():
                if (total := total + size) > BUDGET:
                    db.execute("DELETE FROM facts WHERE key = ?", (key,))

        await self._store.run(prune)

    async def _get(self, key: str) -> bytes | None:
        rows = await self._store.execute("SELECT value FROM facts WHERE key = ?", key)
        if not rows:
            return None
        self._used[key] = time.time()
        return bytes(rows[0][0])

    async def _once(self, key: str, capture: Callable[[], Awaitable[bytes]]) -> bytes:
        # A lock, not a shared task: if one container dies at this, the next takes over.
        async with self._locks.setdefault(key, asyncio.Lock()):
            if found := await self._get(key):
                return found
            await self._put(key, value := await capture())
            return value

    async def _put(self, key: str, value: bytes) -> None:
        self._grew = True
        with contextlib.suppress(StateUnavailable):
            await self._store.execute(
                "REPLACE INTO facts VALUES (?, ?, ?)", key, time.time(), value
            )


def _key(image: str, *fact: str, form: int = _FORMAT) -> str:
    return " ".join((str(form), image, *fact))
