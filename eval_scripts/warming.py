"""Has a pool pull images and start containers for the jobs that come next."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from eval_scripts.jobs import BatchPlan, Job
from pool_client import Pool, PoolError

_HEAD_START = 0.2
"""Seconds for a new job to take its warm container, which a top-up would count as ready."""
_REFRESH = 5.0
"""Top up this often: warm containers expire, and other people's leases displace them."""


class Warmer:
    def __init__(self, pool: Pool, plan: BatchPlan, upcoming: Callable[[], list[Job]]) -> None:
        """`upcoming` gives the jobs that the workers take next."""
        self._pool, self._plan, self._upcoming = pool, plan, upcoming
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
                counts = Counter(job.image for job in self._upcoming())
                for job in self._upcoming():
                    if job.image not in self._left_alone:
                        self._left_alone.add(job.image)
                        calls.create_task(self._warm(job, counts[job.image]))

    async def _warm(self, job: Job, count: int) -> None:
        options = await asyncio.to_thread(self._plan.container, job.instance_id)
        # After an error the image stays left alone. Its evaluation meets the error and reports it.
        with suppress(PoolError):
            await self._pool.prewarm(job.image, count, for_evaluation=True, **options)
            self._left_alone.remove(job.image)
