"""What `eval` and `validate` share: resume, get a pool, run what is left, and report."""

import asyncio
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from eval_scripts import migrations
from eval_scripts.jobs import BatchPlan, Job, Result, digest
from eval_scripts.local_pool import configured_url, pool_url
from eval_scripts.out_folder import OutFolder
from eval_scripts.page import Entry, headline
from eval_scripts.progress import Progress, tally
from eval_scripts.runner import Runner
from pool_client import Pool
from pool_protocol import errors
from pool_protocol.fields import canonical
from pool_protocol.wire import DefaultsReply, ImagesReply
from pool_tasks import TaskError

INTERRUPTED = 130
_MAX_DEFAULT_WORKERS = 64


class Batch(Protocol):
    @property
    def command(self) -> str: ...

    @property
    def success(self) -> str:
        """The word for a task that came out well."""

    @property
    def reports(self) -> tuple[str, ...]:
        """The names of the files that `report` writes."""

    @property
    def json_report(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]:
        """The sources that it has read."""

    @property
    def notes(self) -> Sequence[str]:
        """What `report` has to add to the summary."""

    @property
    def plan(self) -> BatchPlan: ...

    @property
    def jobs(self) -> list[Job]: ...

    def would_lose(self, earlier: dict[str, Any]) -> str | None:
        """What an earlier run's JSON report has, and this run's would lack."""

    def report(self, out: OutFolder) -> list[Entry]: ...

    def settles(self, result: Result) -> bool:
        """Whether this result is an answer about the task, and no fault of the infrastructure."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a batch runs. None of it changes a verdict."""

    url: str | None = None
    run: str | None = None
    workers: int | None = None
    retries: int = 2
    patience: float = 60
    replace: bool = False


def run_batch(batch: Batch, folder: Path, options: RunOptions) -> int:
    """Returns the exit status. The reports are written however the run ends."""
    with OutFolder(folder, batch.command) as out:
        _spare_the_input(batch, folder)
        if not options.replace:
            _spare_the_report(batch, folder)
        out.discard(*batch.reports)
        try:
            _run_on_a_pool(batch, out, options)
        except KeyboardInterrupt:
            _say("Interrupted. Run the same command again to go on.")
            return INTERRUPTED
        finally:
            entries = batch.report(out)
            print(f"{headline(entries, batch.success)}.")
            print(f"{tally(Counter(entry.status for entry in entries))}.", *batch.notes, sep="\n")
            print("Wrote", ", ".join(str(folder / name) for name in batch.reports), flush=True)
        results = map(out.result, _pending(batch, out))
        if open_count := sum(not (result and batch.settles(result)) for result in results):
            _say(
                f"{open_count} of {len(batch.jobs)} evaluations have no verdict, which says "
                "nothing about their patches. Run the same command again to retry them."
            )
        return 1 if open_count else 0


def _spare_the_input(batch: Batch, folder: Path) -> None:
    inputs = {Path(name).expanduser().resolve() for name in batch.inputs}
    for report in (folder / name for name in batch.reports):
        if report.resolve() in inputs:
            raise TaskError(
                f"this run would write over its own input, {report}. Choose another --out"
            )


def _spare_the_report(batch: Batch, folder: Path) -> None:
    path = folder / batch.json_report
    try:
        lost = batch.would_lose(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, AttributeError):
        return  # There is none, or it is not ours.
    if lost:
        raise TaskError(
            f"{path} has {lost}. Choose another --out, or give --replace to write over the "
            "reports. results.jsonl keeps every result either way"
        )


def _pending(batch: Batch, out: OutFolder) -> list[Job]:
    return [job for job in batch.jobs if not out.has_verdict(job)]


def _run_on_a_pool(batch: Batch, out: OutFolder, options: RunOptions) -> None:
    workers = options.workers or (None if configured_url(options.url) else _cores())
    # A pool of our own: for each worker, a container in use, one warm and one being removed.
    flags = ["--warm-per-image", "0", "--max-containers-per-node", str(3 * (workers or 1))]

    async def run(pool: Pool) -> None:
        await check_address(pool)
        await _keep_what_still_holds(batch, out, pool)
        jobs = _pending(batch, out)
        if done := len(batch.jobs) - len(jobs):
            _say(f"Resuming: {done} of {len(batch.jobs)} results are already in {out.path}.")
        with Progress(len(jobs)) as progress:
            async with pool:
                await Runner(
                    pool,
                    batch.plan,
                    out,
                    workers=workers or await _half_of_the_slots(pool),
                    retries=options.retries,
                    run=(options.run or f"{batch.command}-{out.path.resolve().name}")[:256],
                    on_result=lambda result: _show(result, progress),
                ).run(jobs)

    try:
        if batch.jobs:
            with pool_url(options.url, flags) as url:
                asyncio.run(run(Pool(url, patience=options.patience)))
    except errors.PoolError as error:
        if _pending(batch, out):
            raise
        _say(f"These are the stored results. Whether they still hold was not checked: {error}")


async def _keep_what_still_holds(batch: Batch, out: OutFolder, pool: Pool) -> None:
    """A verdict holds while the request, the pool's defaults and the image are the same."""
    nodes = DefaultsReply.model_validate(await pool.request("GET", "/defaults")).defaults
    given = batch.plan.options.given
    guards_off = {"protect_tests": False, "confirm": False} if given.get("official") else {}
    settings = [defaults | guards_off | given for defaults in nodes]
    out.pool_digest = digest(sorted(set(map(digest, settings))))[:8] + "-"
    migrations.carry_over(batch.plan, batch.jobs, out, settings)
    listed = ImagesReply.model_validate(await pool.request("GET", "/images")).ids
    ids = {canonical(name): found for name, found in listed.items()}
    for job in batch.jobs:
        if current := ids.get(canonical(job.image)):
            out.forget_unless_on(job, current)


async def check_address(pool: Pool) -> None:
    """Fail at once on a wrong address. A pool that answers gets time for its engine to return."""
    try:
        await pool.health()
    except errors.EngineUnavailable as error:
        _say(f"Waiting: {error}")


async def _half_of_the_slots(pool: Pool) -> int:
    slots = sum(node.max_containers for node in (await pool.status()).nodes if node.healthy)
    return max(1, min(slots // 2, _MAX_DEFAULT_WORKERS))


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _show(result: Result, progress: Progress) -> None:
    name = result.instance_id + ("" if result.trial == "eval" else f" {result.trial}")
    if result.verdict is not None:
        progress.advance(name, result.verdict.outcome, f"({result.verdict.duration:.1f} s)")
    elif result.failure:
        progress.advance(name, "error", f"({result.failure.code}: {result.failure.message})")


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
