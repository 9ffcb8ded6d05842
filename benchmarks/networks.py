"""A cold lease and a cold evaluation on each network. The rounds take turns, to share any noise."""

import asyncio

from benchmarks.measure import Samples, duration
from pool_client import Pool
from tests.support import images
from tests.support.pools import PoolProcess
from tests.support.waiting import eventually

ROUNDS = 15
NETWORKS = ("none", "bridge", "public")


async def main():
    image = images.plain()
    leases, evaluations = ({network: Samples() for network in NETWORKS} for _ in range(2))
    with PoolProcess() as server:
        pool = Pool(server.url)

        async def lease(network):
            body = {"image": image, "network": network}
            return (await pool.request("POST", "/allocate", body))["lease_id"]

        def evaluate(network):
            options = {"image": image, "allow_empty_patch": True, "confirm": False}
            return pool.evaluate("", "true", network=network, **options)

        async def idle():
            await eventually(lambda: not server.containers())

        await pool.close_lease(await lease("none"))  # The pool learns the image.
        await idle()
        await (first := Samples()).time(evaluate("public"))
        for _ in range(ROUNDS):
            for network in NETWORKS:
                await idle()
                await pool.close_lease(await leases[network].time(lease(network)))
                await idle()
                await evaluations[network].time(evaluate(network))
    for network in NETWORKS:
        medians = (duration(each[network].p50) for each in (leases, evaluations))
        print("{:<7} lease {:>8}   evaluation {:>8}".format(network, *medians))
    print(f"The first evaluation on public, which starts the helper: {duration(first.p50)}")


if __name__ == "__main__":
    asyncio.run(main())
