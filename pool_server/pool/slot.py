"""One slot in the hands of an evaluation: a source of fresh containers that never queues."""

import asyncio

from pool_protocol.errors import ContainerLost, EngineUnavailable
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.fleet import Container, Fleet
from pool_server.pool.gate import Urgency
from pool_server.pool.spares import Spares

_LONGEST_REPLACEMENT = 400


class Slot:
    def __init__(self, fleet: Fleet, spares: Spares, container: Container, *, fresh: bool) -> None:
        self._fleet = fleet
        self._spares = spares
        self._fresh = fresh
        self.container = container
        self.closed = False

    async def fresh_container(self, blueprint: Blueprint) -> Container:
        """A ready container that nobody has used. The last one goes, unless it is such a one."""
        fresh, self._fresh = self._fresh, False
        try:
            async with asyncio.timeout(_LONGEST_REPLACEMENT):
                await self._fleet.within_cap()
                if self.closed:
                    raise ContainerLost("the container was released")
                if not (fresh and self.container.blueprint == blueprint):
                    self._replace(blueprint)
                await self.container.ready()
        except TimeoutError:
            raise EngineUnavailable("the engine does not replace the container") from None
        return self.container

    def close(self) -> None:
        self.closed = True
        self._fleet.discard(self.container)

    def _replace(self, blueprint: Blueprint) -> None:
        old = self.container
        if self._spares.available(blueprint):
            (self.container,) = self._spares.take(blueprint, 1, Urgency.EVALUATION)
            self._fleet.discard(old)
        else:
            self.container = self._fleet.launch(blueprint, Urgency.EVALUATION, replacing=old)
