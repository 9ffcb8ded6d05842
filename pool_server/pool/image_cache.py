"""What is the same in every container of an image, worked out once: its login and its base.

This is a cache. What it loses is worked out again in a new container.
"""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from pool_protocol.errors import EngineUnavailable
from pool_server.pool.store import StateUnavailable, Store
from pool_server.sandbox.login import Login, capture_login
from pool_server.sandbox.sandbox import Sandbox
from pool_server.sandbox.tree import Base, capture_base

BUDGET = 1 << 30
_FORMAT = 1  # Part of each key, so that a new form of either fact never meets an old one.
_GUESS = ""


class ImageCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._used: dict[str, float] = {}
        self._grew = True

    async def login(self, image: str) -> Login | None:
        found = await self._get(_key(image, "login"))
        return Login.from_bytes(found) if found else None

    async def base(self, image: str, cwd: str, leased_cwd: str) -> Base | None:
        for folder in dict.fromkeys((cwd, leased_cwd, _GUESS)):
            if found := await self._get(_key(image, "base", folder)):
                base = Base.from_bytes(found)
                if folder == cwd or base.covers(cwd):
                    return base
        return None

    async def learn_login(self, image: str, unused: Sandbox) -> Login:
        async def capture() -> bytes:
            if (login := await capture_login(unused)) is None:
                raise EngineUnavailable("the image's login profile hangs, or was killed")
            return login.to_bytes()

        return Login.from_bytes(await self._once(_key(image, "login"), capture))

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
            value = await capture()
            self._grew = True
            with contextlib.suppress(StateUnavailable):
                await self._store.execute(
                    "REPLACE INTO facts VALUES (?, ?, ?)", key, time.time(), value
                )
            return value


def _key(image: str, *fact: str) -> str:
    return " ".join((str(_FORMAT), image, *fact))
