"""The rootless runtime, as an ordinary user, beside the docker command and the Docker runtime."""

import asyncio
import os
import time
from pathlib import Path

import uvloop

from benchmarks import docker_cli
from benchmarks.measure import MIB, Comparison, check, settle, show
from pool_client import Pool
from tests.rootless.account import Account
from tests.support import images
from tests.support.pools import PoolProcess

CHANGE = "git ls-files '*.py' | head -100 | xargs sed -i '$a # changed'"
FORKS, CYCLE_SECONDS, CYCLE_TARGET = 8, 15, 8
IDLE_SECONDS = 15
IDLE, IDLE_TARGET = int(os.environ.get("BENCH_IDLE", "1000")), 3 * MIB


async def first_command(pool, image):
    box = await pool.open(image)
    assert (await box.exec("ls")).returncode == 0
    return box


async def cold_leases(rootless, image):
    async def with_cli():
        container = await docker_cli.start(images.conda())
        await docker_cli.execute(container, "ls")
        return container

    row = Comparison("a cold lease and its first command, against the docker command", 15)
    for _ in range(10):
        await docker_cli.remove(await row.baseline.time(with_cli()))
        for _ in range(5):
            await asyncio.sleep(0.1)
            await (await row.pool.time(first_command(rootless, image))).close()
            await settle(rootless, 0)
    return row


async def one_command(rootless, image):
    row = Comparison("one ls, plain image, against the docker command", aim=20)
    async with rootless.lease(image) as box, docker_cli.container_of(images.plain()) as container:
        for _ in range(20):
            await row.baseline.time(docker_cli.execute(container, "ls"))
            for _ in range(50):
                await row.pool.time(box.exec("ls"))
    await settle(rootless, 0)
    return row


async def forks(sides):
    row = Comparison(f"a fork of 100 changed files into {FORKS}, against the Docker runtime", 10)
    for _ in range(5):
        for (pool, image), samples in zip(sides, (row.pool, row.baseline), strict=True):
            async with pool.lease(image) as box:
                assert (await box.exec(CHANGE)).returncode == 0
                body = {"lease_id": box.lease_id, "count": FORKS}
                for grant in (await samples.time(pool.request("POST", "/fork", body)))["leases"]:
                    child = pool.attach(grant["lease_id"])
                    assert (await child.exec("tail -1 setup.py")).returncode == 0
                    await child.close()
            await settle(pool, 0)
    return row


async def cycles_a_second(pool, image):
    """Until the last container is gone, so that no removal is left out."""

    async def work():
        count = 0
        while time.perf_counter() - began < CYCLE_SECONDS:
            await (await first_command(pool, image)).close()
            count += 1
        return count

    began = time.perf_counter()
    counts = await asyncio.gather(*(work() for _ in range(4 * len(os.sched_getaffinity(0)))))
    await settle(pool, 0)
    return sum(counts) / (time.perf_counter() - began)


def available():
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable:"))


async def idle_leases(account, image):
    """What the whole machine loses, so the kernel's share and the server's count too."""
    with account.pool("--max-containers-per-node", IDLE, "--on-exit", "remove") as server:
        async with Pool(server.url) as pool:
            await (await first_command(pool, image)).close()
            before, turns = available(), asyncio.Semaphore(16)

            async def hold():
                async with turns:
                    grant = await pool.request("POST", "/allocate", {"image": image})
                    box = pool.attach(grant["lease_id"])
                    assert (await box.exec("ls")).output
                    return box

            boxes = await asyncio.gather(*(hold() for _ in range(IDLE)))
            await asyncio.sleep(IDLE_SECONDS)
            each = (before - available()) / IDLE
            assert all([(await box.exec("echo here")).output == "here\n" for box in boxes[::10]])
        server.terminate(timeout=120)
    text = f"{IDLE:,} leases, idle for {IDLE_SECONDS} s, take {each / MIB:.2f} MiB each"
    return check(f"{text} (under {IDLE_TARGET // MIB})", each < IDLE_TARGET)


async def run():
    with Account() as account:
        image = account.provide(images.conda())
        with account.pool() as ours, PoolProcess() as theirs:
            async with Pool(ours.url) as rootless, Pool(theirs.url) as docker:
                sides = [(rootless, image), (docker, images.conda())]
                for side in sides:  # The first lease unpacks the image and learns its login.
                    await (await first_command(*side)).close()
                    await settle(side[0], 0)
                rows = [await cold_leases(rootless, image), await forks(sides)]
                rows.append(await one_command(rootless, account.provide(images.plain())))
                fast, slow = [await cycles_a_second(*side) for side in sides]
        show(rows)
        text = f"\nLease, command, close: {fast:.1f} a second, against {slow:.1f} on Docker"
        met = check(f"{text}: {fast / slow:.1f}x ({CYCLE_TARGET}x)", fast >= CYCLE_TARGET * slow)
        return all([*(row.met for row in rows), met, await idle_leases(account, image)])


def main():
    return uvloop.run(run())
