"""A bound on creates at once, where the most urgent goes next."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from enum import IntEnum
from typing import Protocol

from pool_protocol.errors import ContainerLost


class Urgency(IntEnum):
    EVALUATION = 0
    FORK = 1
    """Its parent holds a slot, which a queued group may be waiting for."""
    ROLLOUT = 2
    SPARE = 3


class Entrant(Protocol):
    urgency: Urgency
    """Read at each turn, since a spare becomes urgent when a request takes it."""


class Gate:
    def __init__(self, width: int) -> None:
        self._room = width
        self._waiting: dict[Entrant, asyncio.Future[bool]] = {}

    @contextlib.asynccontextmanager
    async def passing(self, entrant: Entrant) -> AsyncIterator[None]:
        turn = self._waiting[entrant] = asyncio.Future()
        self._admit()
        try:
            await asyncio.wait([turn])
            if not turn.result():
                raise ContainerLost("the container was released")
            yield
        finally:
            self._waiting.pop(entrant, None)
            if turn.done() and turn.result():
                self._room += 1
                self._admit()

    def turn_back(self, entrant: Entrant) -> None:
        """Fail an entrant that still waits, so that its slot is free at once."""
        if turn := self._waiting.pop(entrant, None):
            turn.set_result(False)

    def _admit(self) -> None:
        while self._room and self._waiting:
            self._room -= 1
            self._waiting.pop(min(self._waiting, key=lambda each: each.urgency)).set_result(True)
