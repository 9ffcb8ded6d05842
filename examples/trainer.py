"""The reward side of a trainer: a fault of the pool leaves a sample out, and is never a score.

    swe-pool serve &
    python examples/trainer.py tasks.jsonl

A `Verdict` is about the patch, even for a timeout or a patch that does not apply. A `PoolError`
is about the infrastructure. Scored as 0, it would teach the model that good work was bad, and it
would move the baseline of every other sample in the group.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from statistics import fmean

from pool_client import Box, ContainerLost, Pool, PoolError
from pool_client.tasks import Task, TaskError, TaskSet

GROUP_SIZE = 4

Policy = Callable[[Box, Task, int], Awaitable[None]]


async def toy_policy(box: Box, task: Task, sample: int) -> None:
    """Stands in for a model: even samples apply the gold patch, and odd ones only look around."""
    if sample % 2 == 0:
        await box.exec("git apply -", stdin=task.patch)
    else:
        await box.exec("git log --oneline -3")


async def rollout(pool: Pool, task: Task, policy: Policy, sample: int) -> float | None:
    """The sample's reward, or None where the pool could not tell."""
    try:
        async with pool.lease(task=task) as box:
            with suppress(ContainerLost):  # If the agent did not cause it, submit raises too.
                await policy(box, task, sample)
            verdict = await box.submit(task=task)
    except PoolError as error:
        print(f"left out {task.instance_id} #{sample}: {error.code}: {error}", file=sys.stderr)
        return None
    return verdict.reward


def advantages(rewards: list[float | None]) -> dict[int, float]:
    """Each scored sample's reward less the group's mean. The others give no gradient."""
    scored = {sample: reward for sample, reward in enumerate(rewards) if reward is not None}
    return {sample: reward - fmean(scored.values()) for sample, reward in scored.items()}


async def train(pool: Pool, tasks: TaskSet, policy: Policy = toy_policy) -> None:
    for task in tasks:
        if task.refusal:
            print(f"left out: {task.refusal}", file=sys.stderr)
            continue
        group = (rollout(pool, task, policy, sample) for sample in range(GROUP_SIZE))
        rewards = await asyncio.gather(*group)
        # A real trainer takes its optimiser step here.
        step = {"task": task.instance_id, "rewards": rewards, "advantages": advantages(rewards)}
        print(json.dumps(step))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: trainer.py TASKS")
    try:
        with TaskSet.open(sys.argv[1]) as dataset:
            asyncio.run(train(Pool(), dataset))
    except TaskError as problem:
        sys.exit(str(problem))
