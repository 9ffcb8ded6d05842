"""Runs jobs on a pool, a few at a time, and stores each result as it comes."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from eval_scripts.jobs import BatchPlan, Failure, Job, Result
from eval_scripts.out_folder import OutFolder
from eval_scripts.warming import Warmer
from eval_scripts.workers import work_through
from pool_client import Pool
from pool_protocol import errors
from pool_protocol.errors import PoolError
from pool_protocol.wire import Verdict

_QUEUE_SECONDS = 3600
"""A batch can wait for a pool that is busy with training."""
_OF_THE_IMAGE = (errors.ImageNotFound, errors.RegistryUnavailable)
_OF_EVERY_JOB = (errors.Unauthorized, errors.Forbidden)
_OF_THE_REQUEST = (errors.BadRequest, errors.TooLarge)


class Runner:
    def __init__(
        self,
        pool: Pool,
        plan: BatchPlan,
        out: OutFolder,
        *,
        workers: int,
        retries: int,
        run: str,
        on_result: Callable[[Result], None],
    ) -> None:
        self._pool, self._plan, self._out = pool, plan, out
        self._workers, self._retries, self._on_result = workers, retries, on_result
        self._run = run
        self._waiting: deque[Job] = deque()
        self._warmer = Warmer(pool, plan, self._upcoming)
        self._missing: dict[str, PoolError] = {}

    async def run(self, jobs: Iterable[Job]) -> None:
        """Raises PoolError only where no job could succeed: the pool is gone, or refuses us."""
        self._waiting.extend(jobs)
        warming = asyncio.create_task(self._warmer.run())
        try:
            await work_through(self._waiting, self._workers, self._run_one)
        finally:
            warming.cancel()
            await asyncio.wait([warming])

    async def _run_one(self, job: Job) -> None:
        request = await asyncio.to_thread(self._plan.request, job.instance_id, job.trial)
        self._warmer.job_started()
        try:
            if job.image in self._missing:
                raise self._missing[job.image].with_traceback(None)
            # A task's trials of one kind, such as `gold-1` and `gold-2`, are a group.
            trial = job.trial.partition("-")[0]
            group = f"{trial}:{job.instance_id}"[:256]
            tags = {"run": self._run, "group": group, "labels": {"trial": trial}}
            verdict = await self._evaluate(job, request | tags)
        except PoolError as error:
            return await self._record_failure(job, error)
        result = job.result(verdict=verdict)
        log = f"[The whole log could not be fetched. This is its end.]\n{verdict.output}"
        try:
            with suppress(PoolError):
                log = await self._pool.evaluation_log(verdict.evaluation_id)
                if self._plan.wants_it_unguarded(verdict):
                    bare: dict[str, Any] = {
                        "official": True,
                        "protect_tests": False,
                        "confirm": False,
                    }
                    bare |= {"run": f"{self._run[:240]}-unguarded"}  # It is no second sample.
                    result.unguarded = (await self._evaluate(job, request | bare)).outcome
        finally:  # Even Ctrl-C must not cost a verdict that has arrived.
            await self._record(result, log or verdict.error)

    async def _evaluate(self, job: Job, request: dict[str, Any]) -> Verdict:
        return await AsyncRetrying(
            retry=retry_if_exception(_worth_another_run),
            stop=stop_after_attempt(self._retries + 1),
            wait=wait_random_exponential(max=30),
            reraise=True,
        )(self._pool.evaluate, **request, instance_id=job.instance_id, wait=_QUEUE_SECONDS)

    async def _record_failure(self, job: Job, error: PoolError) -> None:
        await self._record(job.result(failure=Failure(code=error.code, message=str(error))), None)
        if isinstance(error, _OF_EVERY_JOB):
            raise error
        if isinstance(error, _OF_THE_IMAGE):
            self._missing[job.image] = error
        elif error.retryable:
            await self._pool.health()  # Stop now, rather than wait as long again for each job.

    async def _record(self, result: Result, log: str | None) -> None:
        # Shielded, or Ctrl-C would drop the results that still wait for a thread.
        loop = asyncio.get_running_loop()
        await asyncio.shield(loop.run_in_executor(None, self._out.record, result, log))
        self._on_result(result)

    def _upcoming(self) -> list[Job]:
        return list(islice(self._waiting, self._workers))


def _worth_another_run(error: BaseException) -> bool:
    # The client has already sat out the errors that are marked retryable.
    hopeless = (*_OF_THE_IMAGE, *_OF_EVERY_JOB, *_OF_THE_REQUEST)
    return isinstance(error, PoolError) and not error.retryable and not isinstance(error, hopeless)
