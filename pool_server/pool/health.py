"""Whether the engine answers, and waiting for it to."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from pool_protocol.errors import EngineUnavailable, OutcomeUnknown, RegistryUnavailable
from pool_server import metrics
from pool_server.background import Background, Shared
from pool_server.runtime import Runtime

T = TypeVar("T")
log = structlog.get_logger()
_MAX_OUTAGES = 3
_LONG_TRY = 35


class EngineHealth:
    def __init__(self, runtime: Runtime, background: Background, patience: float) -> None:
        self._runtime = runtime
        self._pings = Shared[None](background)
        self.patience = patience
        self.fault: str | None = None
        self.failed_pings = 0
        """If this grew while something ran, the engine may be to blame for how that ended."""

    def require(self) -> None:
        if self.fault:
            raise EngineUnavailable(self.fault)

    async def check(self) -> None:
        await self._pings.run(None, self._ping)

    async def wait_out(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat work that is safe to repeat until a short fault of ours has passed."""
        give_up, pause, outages = 0.0, 0.05, 0
        while True:
            began = time.monotonic()
            try:
                self.require()
                return await work()
            except (EngineUnavailable, RegistryUnavailable, OutcomeUnknown) as error:
                now = time.monotonic()
                # A try that ran for long has met a new outage, not the same one again.
                if outages < _MAX_OUTAGES and (not outages or now - began > _LONG_TRY):
                    give_up, outages = now + self.patience, outages + 1
                if now >= give_up:
                    raise as_retryable(error) from None
            await asyncio.sleep(pause := min(pause * 2, 2))

    async def _ping(self) -> None:
        try:
            await self._runtime.ping()
        except EngineUnavailable as error:
            if not self.fault:
                log.error("the engine is down", error=str(error))
            self.fault = str(error)
            self.failed_pings += 1
            metrics.ENGINE_ERRORS.labels("ping").inc()
        else:
            if self.fault:
                log.info("the engine is back")
            self.fault = None


def as_retryable(error: Exception) -> Exception:
    """For work that may be repeated, not knowing how it ended is just a passing fault."""
    if isinstance(error, OutcomeUnknown):
        return EngineUnavailable("the connection to the container keeps breaking")
    return error
