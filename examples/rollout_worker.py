"""A whole rollout worker: `python rollout_worker.py TASKS MODEL RUN >groups.jsonl`.

It asks the model at OPENAI_BASE_URL, with OPENAI_API_KEY, and uses the pool at SWE_ENV_SERVER_URL.
A fault of either is tried again and never scored: a rollout that stays broken has the reward null.
"""

import asyncio
import json
import os
import re
import sys
import uuid

import aiohttp
from tenacity import retry, stop_after_attempt, wait_random_exponential

from pool_client import BadRequest, ContainerLost, Pool, PoolError
from pool_client.tasks import TaskSet

GROUP_SIZE, GROUPS_AT_ONCE, MAX_TURNS, TRIES = 8, 4, 50, 4
URL = os.environ.get("OPENAI_BASE_URL", "http://localhost:8000/v1").rstrip("/")
PROMPT = """Fix the issue in this repository. In each reply, give one command in a ```bash block,
and you will get its output. Reply with no block when you are done."""
FAULTS = (PoolError, aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError)


@retry(stop=stop_after_attempt(TRIES), wait=wait_random_exponential(), reraise=True)
async def ask(http, model, messages):
    """The model's next message. It is empty once the conversation has outgrown the context."""
    body = {"model": model, "messages": messages}
    async with http.post(f"{URL}/chat/completions", json=body) as reply:
        if reply.status == 400 and re.search("context.(length|size|window)", await reply.text()):
            return ""  # The agent used up its room, so its work so far is graded.
        reply.raise_for_status()
        choice = (await reply.json())["choices"][0]
    if choice.get("finish_reason") in ("abort", "error"):
        raise ValueError("the model's server broke off its reply")
    return choice["message"]["content"] or ""


async def episode(pool, http, model, task, tags):
    messages = [{"role": "user", "content": f"{PROMPT}\n\n{task.problem_statement}"}]
    async with pool.lease(task=task, **tags) as box:
        for _ in range(MAX_TURNS):
            text = await ask(http, model, messages)
            messages += [{"role": "assistant", "content": text}] if text else []
            if not (block := re.search(r"^```bash\s*\n(.*?)^```", text, re.DOTALL | re.MULTILINE)):
                break
            try:
                result = await box.exec(block[1], max_output=10_000)
                seen = f"Exit status {result.returncode}\n{result.output}"
            except BadRequest as error:  # The agent's mistake must not earn it a second episode.
                seen = str(error)
            except ContainerLost:  # If the agent did not cause it, submit raises too.
                break
            messages.append({"role": "user", "content": seen})
        verdict = await box.submit(task=task)
    told = {"outcome": verdict.outcome, "lease_id": box.lease_id, "messages": messages}
    return {"reward": verdict.reward, **told}


async def rollout(pool, http, model, task, tags):
    for attempt in range(TRIES):
        await asyncio.sleep(3**attempt - 1)
        try:
            return await episode(pool, http, model, task, tags)
        except FAULTS as error:  # The last three are those of a garbled reply from the model.
            fault = f"{type(error).__name__}: {error}"
            print(f"{task.instance_id}, try {attempt + 1} of {TRIES}: {fault}", file=sys.stderr)
    return {"reward": None, "fault": fault}


async def work(pool, http, model, tasks, run):
    for task in tasks:
        if task.refusal:
            print(f"left out: {task.refusal}", file=sys.stderr)
            continue
        tags = {"run": run, "group": uuid.uuid4().hex[:12], "labels": {"model": model}}
        group = (rollout(pool, http, model, task, tags) for _ in range(GROUP_SIZE))
        rollouts = await asyncio.gather(*group)
        line = {"task": task.instance_id, **tags, "rewards": [each["reward"] for each in rollouts]}
        print(json.dumps(line | {"rollouts": rollouts}), flush=True)  # A trainer takes over here.


async def main(source, model, run):
    key = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}
    patience = aiohttp.ClientTimeout(total=1800, sock_connect=30)
    async with Pool() as pool, aiohttp.ClientSession(headers=key, timeout=patience) as http:
        await pool.status()  # A wrong address or token fails here, and not in every rollout.
        with TaskSet.open(source) as tasks:
            left = iter(tasks)
            await asyncio.gather(
                *(work(pool, http, model, left, run) for _ in range(GROUPS_AT_ONCE))
            )


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) == 4 else __doc__)
