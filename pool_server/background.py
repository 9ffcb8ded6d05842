"""Work that outlives the request that began it."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

import structlog
import tenacity

from pool_protocol.errors import PoolError

T = TypeVar("T")
log = structlog.get_logger()
_MAX_OUTAGES = 3
_LONG_TRY = 35


class Background:
    """Keeps tasks alive, and reports a failure that nobody may be waiting to see."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T], *, for_request: bool = False) -> asyncio.Task[T]:
        """Unless `for_request`, its log lines do not name the lease that happened to start it."""
        task = asyncio.create_task(work, context=None if for_request else contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await work()
                except PoolError as error:
                    log.debug("upkeep put off", error=str(error))
                except Exception:
                    log.exception("upkeep failed")

        self.spawn(repeat())

    async def finish(self) -> None:
        """Wait for the tasks that there are now."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self, grace: float = 0) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, PoolError):
            log.error("background task failed", exc_info=error)


class Shared(Generic[T]):
    """One run of some work for all who ask meanwhile. A caller who leaves does not stop it."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def stop(self) -> None:
        await self._background.stop()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    async def run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._running.get(key)
        if task is None:
            task = self._running[key] = self._background.spawn(work(), for_request=True)
            task.add_done_callback(lambda _: self._running.pop(key))
        return await outcome_of(task)


async def outcome_of(task: "asyncio.Future[T]") -> T:
    """Like `asyncio.shield`, which logs the task's error if its waiter has left."""
    if not task.done():
        await asyncio.wait([task])
    return task.result()


async def wait_out(
    work: Callable[[], Awaitable[T]], patience: float, passes: Callable[[BaseException], bool]
) -> T:
    """Repeat `work` while its error `passes`, for `patience` seconds from an outage's start."""
    give_up, outages, began = 0.0, 0, time.monotonic()

    def is_out_of_patience(state: tenacity.RetryCallState) -> bool:
        nonlocal give_up, outages, began
        now = time.monotonic()
        # A try that ran for long has met a new outage, not the same one again.
        if outages < _MAX_OUTAGES and (not outages or now - began > _LONG_TRY):
            give_up, outages = now + patience, outages + 1
        began = now + state.upcoming_sleep
        return now >= give_up

    async def attempt() -> T:  # tenacity awaits only what is declared async.
        return await work()

    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(passes),
        stop=is_out_of_patience,
        wait=tenacity.wait_exponential(0.05, max=2),
        reraise=True,
    )(attempt)
