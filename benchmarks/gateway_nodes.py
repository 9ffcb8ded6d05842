"""Simulated nodes, for measuring a gateway. They count leases, and run nothing.

`python -m benchmarks.gateway_nodes COUNT SLOTS` prints their URLs, and ends with its stdin.
"""

import asyncio
import secrets
import socket
import sys

import uvloop
from aiohttp import web
from pydantic import BaseModel

from pool_protocol import wire
from pool_protocol.errors import LeaseNotFound, PoolFull
from pool_protocol.wire import Survey
from pool_server.api.bodies import error_response, json_response

OUTPUT = "x" * 2000


class SimulatedNode:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._leases: set[str] = set()

    async def handle(self, request: web.BaseRequest) -> web.Response:
        fields = await request.json() if request.body_exists else {}
        try:
            return json_response(self._answer(request.path, fields.get("lease_id")))
        except (PoolFull, LeaseNotFound) as error:
            return error_response(error)

    def _answer(self, path: str, lease_id: str | None) -> BaseModel:
        used = len(self._leases)
        if path == "/healthz":
            return wire.HealthReply(version="simulated")
        if path == "/survey":
            status = wire.NodeStatus(
                url="", active_containers=used, max_containers=self._slots, healthy=True
            )
            status.leases = used
            return Survey(node=status, room=self._slots - used, granted=used, known=[])
        if path == "/allocate":
            if used == self._slots:
                raise PoolFull("full")
            self._leases.add(new := secrets.token_hex(12))
            return wire.AllocateReply(lease_id=new, container_id=new, node_url="", ttl=900)
        if lease_id not in self._leases:
            raise LeaseNotFound("the gateway sent this to the wrong node")
        if path == "/close":
            self._leases.remove(lease_id)
            return wire.CloseReply(closed=1)
        return wire.ExecResult(returncode=0, output=OUTPUT)


async def serve(count: int, slots: int) -> None:
    urls = []
    for _ in range(count):
        listener = socket.create_server(("127.0.0.1", 0))
        runner = web.ServerRunner(web.Server(SimulatedNode(slots).handle, access_log=None))
        await runner.setup()
        await web.SockSite(runner, listener).start()
        urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}")
    print(*urls, flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
