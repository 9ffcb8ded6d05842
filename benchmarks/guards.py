"""Leases with `hide_future` on and off, and the time to a verdict after each wreck.

`python -m benchmarks.guards [ROUNDS]`. On and off take turns, to share any noise.
"""

import asyncio
import sys
from collections import defaultdict

from benchmarks.measure import Samples, duration
from pool_client import Pool
from tests.rewards.test_dodging import CHECK, FIX, WRECKS
from tests.support import images
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually

FUTURE = "RUN git commit -q --allow-empty -m Fix && git reset -q --hard HEAD~"


async def leases(image, rounds):
    times = defaultdict(Samples)
    with PoolProcess() as off, PoolProcess() as on:
        for kind in ("first", *("cold", "warm") * rounds):
            for server, hidden in ((off, False), (on, True)):
                pool, body = Pool(server.url), {"image": image, "hide_future": hidden}
                if kind == "warm":
                    await pool.prewarm(**body)
                granted = await times[kind, hidden].time(pool.request("POST", "/allocate", body))
                await pool.close_lease(granted["lease_id"])
                await eventually(lambda server=server: not server.containers())
    for kind in ("first", "cold", "warm"):
        medians = (duration(times[kind, hidden].p50) for hidden in (False, True))
        print("  {:<6} off {:>8}   on {:>8}".format(kind, *medians))


async def verdicts(image):
    wrecks = {"none": ":", "no programs": "rm -rf /usr/bin"}
    wrecks |= {each.id: each.values[0] for each in WRECKS}
    with PoolProcess("--pids-limit", 64) as server:
        for name, wreck in wrecks.items():
            async with Pool(server.url).lease(image, memory="256m") as box:
                await box.exec(FIX)
                await box.exec(wreck, timeout=10)
                await asyncio.sleep(1)
                verdict = await (took := Samples()).time(box.submit(CHECK, confirm=False))
            print(f"  {name:<13} {verdict.outcome:<10} {duration(took.p50)}")


async def main(rounds=15):
    for name, image in (("Nothing", images.slim()), ("A commit", images.derive("commit", FUTURE))):
        print(f"{name} to hide")
        await leases(image, rounds)
    print("From submit to verdict")
    await verdicts(images.slim())


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
