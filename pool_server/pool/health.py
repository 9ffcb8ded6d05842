"""Whether the engine answers, and waiting for it to."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from pool_protocol.errors import EngineUnavailable, OutcomeUnknown, RegistryUnavailable
from pool_server import metrics
from pool_server.background import Background, Shared, wait_out
from pool_server.runtime import Runtime

T = TypeVar("T")
log = structlog.get_logger()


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
        faults = (EngineUnavailable, RegistryUnavailable, OutcomeUnknown)

        async def if_healthy() -> T:
            self.require()
            return await work()

        try:
            return await wait_out(
                if_healthy, self.patience, lambda error: isinstance(error, faults)
            )
        except OutcomeUnknown as error:
            raise as_retryable(error) from None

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
