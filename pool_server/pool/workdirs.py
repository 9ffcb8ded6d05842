"""An image's working folder, on a runtime that cannot show images. Only a container knows it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from weakref import WeakValueDictionary

from pool_server.pool.blueprint import Blueprint
from pool_server.pool.fleet import Container
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture

Borrow = Callable[[Blueprint, float], AbstractAsyncContextManager[Container]]
_KEPT = 10_000
_SECONDS = 600
"""How long an answer holds, since a tag can move."""


class Workdirs:
    def __init__(self, borrow: Borrow) -> None:
        self._borrow = borrow
        self._known: dict[str, tuple[str, float]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def of(self, blueprint: Blueprint, wait: float) -> str:
        image = blueprint.spec.image
        async with self._locks.setdefault(image, asyncio.Lock()):
            folder, until = self._known.get(image, ("", 0))
            if until <= time.monotonic():
                folder = await self._ask(replace(blueprint, cwd="/", needs_base=False), wait)
                if len(self._known) >= _KEPT:
                    self._known.clear()
                self._known[image] = folder, time.monotonic() + _SECONDS
            return folder

    async def _ask(self, blueprint: Blueprint, wait: float) -> str:
        async with self._borrow(blueprint, wait) as container:
            job, folder = Job('printf %s "$PWD"', 30, cwd=""), Capture(8192)
            if (await container.sandbox.run(job, folder, Capture(2))).status != 0:
                raise container.sandbox.fault("cannot find the image's working folder")
            return folder.text()
