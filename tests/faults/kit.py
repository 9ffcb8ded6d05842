"""Bare calls with no retries, and ways to look at a pool from outside."""

import asyncio
import threading
from contextlib import closing, suppress

import httpx

from tests.support.pools import POOL_LABEL
from tests.support.waiting import eventually

GATE = "until [ -e /tmp/go ]; do sleep 0.05; done"
COUNTED = "echo >>/tmp/runs; wc -l </tmp/runs"
"""Prints how many times it has run in its container."""
GATED = f"echo >>/tmp/runs; {GATE}; wc -l </tmp/runs"


class Api:
    """One try a call, each on a connection of its own, so that cancelling a call hangs up."""

    def __init__(self, url):
        self.url = url

    async def send(self, method, path, **options):
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=170) as client:
            return await client.request(method, self.url + path, **options)

    async def post(self, path, key=None, /, **body):
        headers = {"Idempotency-Key": key} if key else {}
        return (await self.send("POST", path, json=body, headers=headers)).json()

    def begin(self, path, key=None, /, **body):
        return asyncio.create_task(self.post(path, key, **body))

    async def ok(self, path, key=None, /, **body):
        reply = await self.post(path, key, **body)
        assert reply["ok"], reply
        return reply

    async def code(self, path, key=None, /, **body):
        return (await self.post(path, key, **body)).get("code")

    async def lease(self, image, **options):
        return (await self.ok("/allocate", image=image, **options))["lease_id"]

    async def sh(self, lease_id, command):
        reply = await self.ok("/exec", lease_id=lease_id, command=command)
        assert reply["returncode"] == 0, reply
        return reply["output"].strip()

    async def runs_reach(self, lease_id, count):
        async def reached():
            return await self.sh(lease_id, "touch /tmp/runs; wc -l </tmp/runs") == str(count)

        await eventually(reached, what=f"{count} runs")

    async def node(self):
        return (await self.send("GET", "/status")).json()["pool"]["nodes"][0]

    async def reaches(self, **expected):
        """Wait until `/status` shows these values."""

        async def reached():
            return expected.items() <= (await self.node()).items()

        await eventually(reached, 120, what=f"the status {expected}")


async def hang_up(call):
    call.cancel()
    with suppress(asyncio.CancelledError):
        await call


def remove_behind_its_back(server, container_id):
    with closing(server.docker()) as client:
        client.api.remove_container(container_id, force=True)


class Census:
    """Follows the engine's events, for the most containers that a pool ever had at once."""

    def __init__(self, server):
        self.most = self.created = 0
        self._alive = set(server.containers())
        self._client = server.docker()
        ours = {"label": f"{POOL_LABEL}={server.name}", "event": ["create", "destroy"]}
        self._events = self._client.api.events(filters=ours | {"type": "container"}, decode=True)
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._events.close()
        self._thread.join()
        self._client.close()

    def _follow(self):
        for event in self._events:
            if event["Action"] == "create":
                self.created += 1
                self._alive.add(event["Actor"]["ID"])
            else:
                self._alive.discard(event["Actor"]["ID"])
            self.most = max(self.most, len(self._alive))
