"""Usage: worker.py URL IMAGE SERVER_IMAGE. Python reads SSL_CERT_FILE once, so it has a process."""

import asyncio
import random
import sys

import aiohttp

from pool_client import Pool
from tests.batch import kit

url, image, server_image = sys.argv[1:]


async def main():
    async with Pool(url, patience=0) as pool, aiohttp.ClientSession() as http:
        async with pool.lease(image) as box:
            data = random.Random(1).randbytes(20 << 20)
            await box.write_file("/tmp/large", data)
            assert await box.read_file("/tmp/large") == data
            await box.exec("git apply", stdin=kit.FIX)
            # Past the minute after which nginx would otherwise hang up.
            assert (await box.exec("sleep 62; echo late", timeout=200)).output == "late\n"
            assert (await box.submit("grep sub calc.py")).resolved
        async with pool.lease(server_image, port=7860, env={"PORT": "7860"}) as box:
            assert box.url.startswith(f"{url}/"), box.url
            async with http.ws_connect(f"{box.url.rstrip('/')}/mirror") as socket:
                await socket.send_str("hello")
                assert await socket.receive_str() == "hello"
    print("done")


asyncio.run(main())
