"""Work that outlives the request that began it."""

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

import structlog

from pool_protocol.errors import PoolError

T = TypeVar("T")
log = structlog.get_logger()


class Background:
    """Keeps tasks alive, and reports a failure that nobody may be waiting to see."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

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
