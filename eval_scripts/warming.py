"""Has a pool pull images and start containers for the jobs that come next."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from eval_scripts.jobs import GradingOptions
from pool_client import Pool, PoolError

_HEAD_START = 0.2
"""Seconds for a new job to take its warm container, which a top-up would count as ready."""
_REFRESH = 5.0
"""Top up this often: warm containers expire, and other people's leases displace them."""


class Warmer:
    def __init__(
        self, pool: Pool, options: GradingOptions, upcoming: Callable[[], Iterable[str]]
    ) -> None:
        """`upcoming` gives the image of each job that a worker takes next."""
        self._pool, self._options, self._upcoming = pool, options, upcoming
        self._changed = asyncio.Event()
        self._left_alone: set[str] = set()

    def job_started(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as calls:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _REFRESH)
                self._changed.clear()
                await asyncio.sleep(_HEAD_START)
                for image, count in Counter(self._upcoming()).items():
                    if image not in self._left_alone:
                        self._left_alone.add(image)
                        calls.create_task(self._warm(image, count))

    async def _warm(self, image: str, count: int) -> None:
        # After an error the image stays left alone. Its evaluation meets the error and reports it.
        with suppress(PoolError):
            await self._pool.prewarm(image, count, for_evaluation=True, **self._options.container)
            self._left_alone.remove(image)
