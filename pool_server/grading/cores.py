"""Shares the machine's cores among eval scripts, and notices one that did not get its share."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from pool_protocol.errors import PoolError
from pool_server import metrics
from pool_server.sandbox.sandbox import Sandbox

_TICK = 0.25
_LOOKS_A_RUN = 12
_OVERLOAD = 4
_MOST_CORES_OWED = 4
"""A patch can start threads that never run, so they must not excuse it without end."""


def is_overloaded() -> bool:
    return os.getloadavg()[0] > _OVERLOAD * (os.cpu_count() or 1)


@dataclass(eq=False)
class Turn:
    """One run of a script, as seen in looks at its container."""

    most: float
    """The cores that it may count on."""
    weight: float
    """The cores that it is taken to be using."""
    seen: float = 0
    busy: float = 0
    """Of the seconds `seen`, those in which it wanted a core."""
    wanted: float = 0
    got: float = 0
    looking: bool = False

    @property
    def pace(self) -> float:
        """How fast it went, as a share of its speed on an idle machine."""
        if self.looking and not self.seen:  # Even the first look got no time.
            return 0.5
        waited = self.busy * max(0, 1 - self.got / self.wanted) if self.wanted else 0
        return 1 - waited / self.seen if waited else 1

    def saw(self, seconds: float, threads: int, cpu_seconds: float) -> None:
        demand = min(threads, self.most)
        if not self.seen:  # The first figure has all that ran in the container before the script.
            cpu_seconds = min(cpu_seconds, seconds * demand)
        self.seen += seconds
        self.busy += seconds * (threads > 0)
        self.wanted += seconds * demand
        self.got += cpu_seconds
        self.weight = (self.weight + max(demand, cpu_seconds / seconds)) / 2


class Cores:
    """Scripts start in order, each when a core is free. One that sleeps soon gives its core up."""

    def __init__(self, count: float) -> None:
        self._count = count
        self._running: set[Turn] = set()
        self._line = asyncio.Lock()
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def turn(self, sandbox: Sandbox, cpus: float, timeout: float) -> AsyncIterator[Turn]:
        most = min(cpus or self._count, self._count, _MOST_CORES_OWED)
        turn = Turn(most, min(1, most))
        with metrics.WAITING_FOR_CPU.track_inprogress():
            async with self._line:
                # Half a core counts, or scripts that only nearly sleep would keep a core idle.
                while sum(each.weight for each in self._running) + turn.weight / 2 > self._count:
                    self._changed.clear()
                    await self._changed.wait()
                self._running.add(turn)
        watching = asyncio.create_task(self._watch(turn, sandbox, timeout))
        try:
            yield turn
        finally:
            self._running.remove(turn)
            self._changed.set()
            watching.cancel()

    async def _watch(self, turn: Turn, sandbox: Sandbox, timeout: float) -> None:
        """A short script that holds nobody up is never looked at, since a look has a cost."""
        began = looked = time.monotonic()
        used, every = 0, timeout / _LOOKS_A_RUN
        # Past its limit the script is stopped, which would look like sleep and hide its waiting.
        while time.monotonic() + _TICK < began + timeout:
            await asyncio.sleep(_TICK)
            due = min(every, (looked - began) / 4, 5) if self._line.locked() else every
            if time.monotonic() - looked < due:
                continue
            try:
                turn.looking = True
                seen = await sandbox.run_program(["cpu_use"], limit=100)
                threads, microseconds = map(int, seen.stdout.text().split())
            except (PoolError, ValueError):
                turn.looking = False
                return
            now = time.monotonic()
            turn.saw(now - looked, threads, (microseconds - used) / 1e6)
            self._changed.set()
            looked, used = now, microseconds
