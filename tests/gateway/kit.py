"""A gateway and its nodes, each a real server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx

from pool_protocol.fields import canonical
from pool_server.gateway.nodes import Node, in_order
from tests.support.pools import PLAIN_HTTP, PoolProcess
from tests.support.waiting import eventually, wait_until

PATCH = """\
diff --git a/answer b/answer
new file mode 100644
--- /dev/null
+++ b/answer
@@ -0,0 +1 @@
+42
"""
SCRIPT = "grep 42 answer"


def gateway_to(urls, *flags, env=None):
    process = PoolProcess("--exec-server-urls", ",".join(urls), "--grace", 0, *flags, env=env)
    del process.env["SWE_POOL_MAX_CONTAINERS_PER_NODE"]
    return process


@contextmanager
def together(*processes):
    """Starts and stops them side by side."""
    with ThreadPoolExecutor(len(processes)) as threads:
        try:
            list(threads.map(PoolProcess.start, processes))
            yield processes
        finally:
            list(threads.map(PoolProcess.close, processes))


def ordered(nodes, image):
    """As the gateway tries them for this image."""
    by_url = {node.url: node for node in nodes}
    return [by_url[node.url] for node in in_order(map(Node, by_url), canonical(image))]


def wait_for_nodes(gateway, headers=None):
    def all_healthy():
        reply = httpx.get(f"{gateway.url}/status", headers=headers, **PLAIN_HTTP)
        return all(node["healthy"] for node in reply.json()["pool"]["nodes"])

    wait_until(all_healthy)


class Caller:
    """Plain HTTP: no key unless one is given, and no retries."""

    def __init__(self, url, image, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.AsyncClient(base_url=url, headers=headers, **PLAIN_HTTP)
        self.image = image

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()

    async def post(self, path, under=None, **body):
        headers = {"Idempotency-Key": under} if under else {}
        return (await self.http.post(path, json=body, headers=headers)).json()

    async def get(self, path, **query):
        return (await self.http.get(path, params=query)).json()

    async def allocate(self, under=None, **body):
        return await self.post("/allocate", under, **{"image": self.image, "run": "test", **body})

    async def evaluate(self, under=None, script=SCRIPT, **body):
        body = body or {"image": self.image}
        return await self.post("/evaluate", under, patch=PATCH, eval_script=script, **body)

    async def run(self, lease, command, under=None):
        return await self.post("/exec", under, lease_id=lease["lease_id"], command=command)

    async def close(self, lease):
        return await self.post("/close", lease_id=lease["lease_id"])

    async def status(self):
        return (await self.get("/status"))["pool"]

    async def until(self, **wanted):
        async def reached():
            return wanted.items() <= (await self.status()).items()

        await eventually(reached, what=str(wanted))


async def hang_up(task):
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
