"""One episode: `python worker.py IMAGE COMMAND EVAL_SCRIPT`, with a pool running."""

import asyncio
import sys

from pool_client import Pool


async def episode(image: str, command: str, eval_script: str) -> float:
    async with Pool().lease(image) as box:
        result = await box.exec(command)  # An agent would go on from result.output.
        print(result.output, end="")
        verdict = await box.submit(eval_script)  # Grades the diff in a new container.
    return verdict.reward


print("reward:", asyncio.run(episode(*sys.argv[1:])))
