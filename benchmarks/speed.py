"""The pool beside the docker command doing the same work, with their samples interleaved."""

import asyncio
import json
import os
import shlex
import time
from contextlib import closing
from importlib.util import find_spec

import uvloop

from benchmarks import docker_cli
from benchmarks.chart import draw
from benchmarks.measure import Comparison, Samples, duration, settle, show
from pool_client import Pool
from tests.support import images
from tests.support.paths import SHARED
from tests.support.pools import PoolProcess

LOOKING_AROUND = [
    "ls",
    "pwd",
    "cat setup.py | head -40",
    "grep -n import setup.py",
    "wc -l setup.py",
    "sed -n 1,20p setup.py",
    "ls -la",
    "echo $PATH",
    "which python",
    "tail -5 setup.py",
]
# The docker command's episodes have no guards, so the target is for a pool that does the same work.
UNGUARDED = ("--no-hide-future", "--no-protect-tests", "--no-confirm", "--eval-network", "bridge")
REAL_TASK = "sympy__sympy-23950"


async def one_command(server, pool, image, name, target, aim):
    cli = Comparison(f"one ls, {name} image", target, aim)
    sdk = Comparison("  against the SDK's exec_run", pool=cli.pool)
    paused = Comparison("  with 20 ms between commands", baseline=cli.baseline)
    with closing(server.docker()) as client:
        async with pool.lease(image) as box, docker_cli.container_of(image) as container:
            through_sdk = client.containers.get(container).exec_run
            for _ in range(20):
                listed = await cli.baseline.time(docker_cli.execute(container, "ls"))
                await sdk.baseline.time(asyncio.to_thread(through_sdk, ["bash", "-lc", "ls"]))
                for _ in range(50):
                    assert (await cli.pool.time(box.exec("ls"))).output == listed
                for _ in range(10):
                    await asyncio.sleep(0.02)
                    await paused.pool.time(box.exec("ls"))
    await settle(pool, 0)
    return [cli, paused, sdk]


async def shell_and_process(pool, image):
    """Both beside `exec`. A shell's command may cost up to 5 ms more."""
    plain, in_shell, started, echoed = Samples(), Samples(), Samples(), Samples()

    async def run_to_end():
        return [data async for data in (await box.start("ls")).output()]

    async def echo():
        await cat.write("x")
        await anext(output)

    async with pool.lease(image) as box, box.shell() as shell:
        output = (cat := await box.start(["cat"])).output()
        for _ in range(200):
            for samples, call in (
                (plain, lambda: box.exec("ls")),
                (in_shell, lambda: shell.exec("ls")),
                (started, run_to_end),
                (echoed, echo),
            ):
                await asyncio.sleep(0.01)
                await samples.time(call())
    await settle(pool, 0)
    return {
        "ls by exec": plain.p50,
        "ls in a shell": in_shell.p50,
        "ls by start, to the end of its output": started.p50,
        "a byte to a running cat and back": echoed.p50,
    }


async def where_the_time_goes(pool, image):
    """The layers of one `ls`, each timed alone."""
    beat, builtin = Samples(), Samples()
    async with pool.lease(image) as box:
        for samples, call in ((beat, box.heartbeat), (builtin, lambda: box.exec(":"))):
            for _ in range(200):
                await asyncio.sleep(0.01)
                await samples.time(call())
        loop = "TIMEFORMAT=%R; time for i in {1..200}; do ls >/dev/null; done"
        bare = float((await box.exec(loop)).output) / 200
    await settle(pool, 0)
    return {
        "a heartbeat: the client, HTTP and the server": beat.p50,
        "the command `:`: those, the key's record and the stream": builtin.p50,
        "`ls` started by a shell in the container, with no pool": bare,
    }


async def leasing(pool, image):
    warm = Comparison("a warm allocate and its first command", 30, 100)
    close = Comparison("close", 30)
    cold = Comparison("a cold allocate and its first command", 1.2, 2, baseline=warm.baseline)

    async def start_with_cli():
        container = await docker_cli.start(image)
        await docker_cli.execute(container, "ls")
        return container

    async def start_with_pool():
        box = pool.attach((await pool.request("POST", "/allocate", {"image": image}))["lease_id"])
        assert (await box.exec("ls")).returncode == 0
        return box

    for _ in range(15):
        container = await warm.baseline.time(start_with_cli())
        await close.baseline.time(docker_cli.remove(container))
        for comparison in (cold, warm):
            if comparison is warm:
                await pool.prewarm(image)
                await asyncio.sleep(0.05)
            box = await comparison.pool.time(start_with_pool())
            await close.pool.time(box.close())
            await settle(pool, 0)
    return [warm, close, cold]


async def episodes(comparison, rounds, image, last_command, script, flags=(), **grading):
    """Each round has a new server with its default warming, which has never seen the image."""
    commands = [*(LOOKING_AROUND * 2)[:19], last_command]

    async def episode(pool):
        async with pool.lease(image) as box:
            for command in commands:
                assert (await box.exec(command)).returncode == 0
            patch = await box.diff()
        assert (await pool.evaluate(patch, script, image=image, **grading)).resolved

    for _ in range(rounds):
        four = (docker_cli.episode(image, commands, script) for _ in range(4))
        await comparison.baseline.time(asyncio.gather(*four))
        with PoolProcess("--warm-per-image", 4, "--on-exit", "remove", *flags) as server:
            async with Pool(server.url) as pool:
                await comparison.pool.time(asyncio.gather(*(episode(pool) for _ in range(4))))
    return comparison


async def short_episodes(image):
    work = image, "echo '# edited' >> setup.py", "grep -q edited setup.py"
    bare = Comparison("4 episodes from a cold pool, guards off", 6, 10)
    return [
        await episodes(bare, 3, *work, UNGUARDED, allow_empty_patch=True),
        await episodes(Comparison("  with the guards, as by default"), 3, *work),
    ]


async def real_episodes(server):
    path = SHARED / "tasks" / "tasks.jsonl"
    rows = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    task = next((row for row in rows if row["instance_id"] == REAL_TASK), None)
    with closing(server.docker()) as client:
        if not (task and find_spec("swebench") and client.api.images(task["image"])):
            print("Left out: episodes of a real task need its row, its image and swebench.")
            return []
    fix = f"printf %s {shlex.quote(task['patch'])} | git apply"
    lists = {name: task[name] for name in ("FAIL_TO_PASS", "PASS_TO_PASS", "log_parser")}
    comparison = Comparison("  with them, and a real task's script")
    return [await episodes(comparison, 2, task["image"], fix, task["eval_script"], **lists)]


async def commands_a_second(pool, image):
    async def rate(runs):
        count, began = 0, time.perf_counter()

        async def loop(run):
            nonlocal count
            while time.perf_counter() - began < 10:
                await run("ls")
                count += 1

        await asyncio.gather(*map(loop, runs))
        return count / (time.perf_counter() - began)

    async with pool.group(image, 16) as boxes:
        ours = await rate([box.exec for box in boxes])
        theirs = await rate(
            [lambda c, b=box: docker_cli.execute(b.container_id, c) for box in boxes]
        )
    await settle(pool, 0)
    return ours, theirs


async def run():
    conda, plain = images.conda(), images.plain()
    with PoolProcess() as server:
        async with Pool(server.url) as pool:
            rows = await one_command(server, pool, conda, "conda", 50, 100)
            rows += await one_command(server, pool, plain, "plain", 10, 20)
            rows += await leasing(pool, conda)
            layers = await where_the_time_goes(pool, conda)
            ways = await shell_and_process(pool, conda)
            ours, theirs = await commands_a_second(pool, conda)
        rows += await short_episodes(conda)
        rows += await real_episodes(server)
    show(rows)
    print(f"\nCommands a second over 16 leases: {ours:.0f}, against {theirs:.1f} by docker exec")
    print("\nWhere the time of one ls goes:")
    for layer, seconds in layers.items():
        print(f"  {duration(seconds):>8}  {layer}")
    print("\nShells and processes:")
    for way, seconds in ways.items():
        print(f"  {duration(seconds):>8}  {way}")
    extra = ways["ls in a shell"] - ways["ls by exec"]
    print(f"A shell adds {extra * 1000:.1f} ms to a command. The target is under 5 ms.")
    if chart := os.environ.get("BENCH_CHART"):
        draw([row for row in rows if row.target], chart)
    return all(row.met for row in rows) and extra < 0.005


def main():
    return uvloop.run(run())
