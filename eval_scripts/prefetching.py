"""`swe-pool prefetch`: has a pool pull images, in order, until its disk budget is full."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from eval_scripts.progress import Progress
from eval_scripts.workers import work_through
from pool_client import Forbidden, Pool, PoolError, Unauthorized
from pool_protocol.fields import canonical
from pool_protocol.state_home import default_folder
from pool_protocol.task import Environment
from pool_tasks import Task


@dataclass
class Prefetched:
    present: list[str] = field(default_factory=list)
    """On the pool at the end, whether pulled now or before."""
    failed: dict[str, str] = field(default_factory=dict)
    over_budget: list[str] = field(default_factory=list)


def own_pool_flags(disk_budget: int | None) -> list[str]:
    if disk_budget is None:
        return []
    # A pool counts only the images that it pulled. With a new state for each run, a rerun would
    # fill the budget a second time.
    folder = default_folder("swe-pool-prefetch")
    return ["--disk-budget", str(disk_budget), "--state-dir", str(folder)]


async def prefetch_images(
    pool: Pool, images: Sequence[str], workers: int, task_of: Callable[[str], Task]
) -> Prefetched:
    """`task_of` gives a task that uses an image, in case the image must be built."""
    outcome = Prefetched()
    listed = await _listed(pool)
    held = {image for image in images if canonical(image) in listed}
    # Watched only once they are seen in the list, which may spell a name in another way.
    watched = set(held)
    queue = deque(image for image in images if image not in held)

    async def pull(image: str) -> None:
        task = await asyncio.to_thread(task_of, image)
        built = {"task": task} if task.environment.build else {}
        try:
            await pool.prewarm(image, 0, **built)
        except (Unauthorized, Forbidden):
            raise
        except PoolError as error:
            outcome.failed[image] = str(error)
            progress.advance(image, "failed", f"({error.code}: {error})")
            await pool.health()
            return
        held.add(image)
        progress.advance(image, "built" if built else "pulled")
        await look_for_evictions()

    async def look_for_evictions() -> None:
        before = set(watched)
        listed = await _listed(pool)
        watched.update(image for image in held if canonical(image) in listed)
        if evicted := {image for image in before if canonical(image) not in listed}:
            # From here on, each pull would only push out an image that these tasks need.
            held.difference_update(evicted)
            queue.clear()

    async def mark_as_used(image: str) -> None:
        await pool.prewarm(image, 0)

    # Mark the held ones first, so that the pool evicts other datasets' images before these.
    await work_through(deque(image for image in images if image in held), workers, mark_as_used)
    with Progress(len(queue)) as progress:
        await work_through(queue, workers, pull)
    await look_for_evictions()
    for image in images:
        if image not in outcome.failed:
            (outcome.present if image in held else outcome.over_budget).append(image)
    return outcome


async def prefetch_parser_image(pool: Pool, task: Task) -> str:
    """For a task with its own parser. Only the pool knows the image. Returns any error."""
    bare = task.model_copy(update={"environment": Environment(image=task.image)})
    try:
        await pool.prewarm(None, 0, task=bare)
    except PoolError as error:
        return str(error)
    return ""


async def _listed(pool: Pool) -> set[str]:
    return set(map(canonical, await pool.images()))
