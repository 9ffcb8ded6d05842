"""The server's share of a core for each command, and the rate that this allows."""

import asyncio
import time
from pathlib import Path

import uvloop

from benchmarks.measure import cpu_seconds
from pool_client import Pool
from tests.support import images
from tests.support.pools import PoolProcess

LEASES, SECONDS = 16, 10


def machines_seconds():
    """The CPU time of every process, the containers' and the engine's included."""
    fields = Path("/proc/stat").read_text().split()[1:8]
    return sum(int(ticks) for place, ticks in enumerate(fields) if place not in (3, 4)) / 100


async def measure(processes):
    flags = "--processes", processes, "--max-containers-per-node", LEASES, "--on-exit", "remove"
    with PoolProcess(*flags) as server:
        children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
        pids = children if processes > 1 else [server.pid]
        async with Pool(server.url) as pool:
            boxes = [await pool.open(images.plain()) for _ in range(LEASES)]
            count = 0

            async def loop(box):
                nonlocal count
                while time.monotonic() < end:
                    await box.exec("ls")
                    count += 1

            before, whole = list(map(cpu_seconds, pids)), machines_seconds()
            end = time.monotonic() + SECONDS
            await asyncio.gather(*map(loop, boxes))
            used = [cpu_seconds(pid) - old for pid, old in zip(pids, before, strict=True)]
            whole = machines_seconds() - whole
            for box in boxes:
                await box.close()
        server.terminate()
    print(
        f"--processes {processes}: {count / SECONDS:.0f} commands a second. CPU for each: "
        f"{1000 * whole / count:.2f} ms in all, {1000 * sum(used) / count:.2f} ms in the server, "
        f"{1000 * max(used) / count:.2f} ms in its busiest process, which would be full at "
        f"{count / max(used):.0f} a second"
    )


def main():
    for processes in (1, 2):
        uvloop.run(measure(processes))
    return True
