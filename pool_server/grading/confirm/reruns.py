"""The extra runs that confirm a patch, and a cache of those that do not depend on it."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Literal
from weakref import WeakValueDictionary

from pool_server.grading.confirm.observation import Observation

_CACHE_BYTES = 32 << 20
_BYTES_AN_ENTRY = 4096


@dataclass(frozen=True, slots=True)
class Rerun:
    """One more run of the eval script, in a fresh container."""

    patch: Literal["submitted", "gold", "none"]
    watched: bool = True
    offline: bool = False
    """Otherwise it has the network of the official run."""


@dataclass(frozen=True, slots=True)
class RerunResult:
    passed: bool
    seen: Observation


RunAgain = Callable[[Rerun], Awaitable[RerunResult]]
"""Raises on a fault of the pool. A run that the patch crashes or hangs has not passed."""


class References:
    """Runs with the gold patch or none, made once for each task."""

    def __init__(self) -> None:
        self._results: OrderedDict[Hashable, RerunResult] = OrderedDict()
        self._running: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._bytes = 0

    def known(self, task: Hashable, rerun: Rerun) -> RerunResult | None:
        return self._results.get((task, rerun))

    async def get(self, task: Hashable, rerun: Rerun, run: RunAgain) -> RerunResult:
        key = task, rerun
        async with self._running.setdefault(key, asyncio.Lock()):
            if key not in self._results:
                self._results[key] = await run(rerun)
                self._bytes += _weight(self._results[key])
            self._results.move_to_end(key)
            while self._bytes > _CACHE_BYTES and len(self._results) > 1:
                self._bytes -= _weight(self._results.popitem(last=False)[1])
            return self._results[key]


def _weight(result: RerunResult) -> int:
    return _BYTES_AN_ENTRY + result.seen.size
