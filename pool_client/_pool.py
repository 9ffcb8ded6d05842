"""The async client."""

import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Any, BinaryIO, Self
from urllib.parse import quote

from pool_client import _background, _connections, _export
from pool_client._box import Box, Hold, open_box
from pool_client._endpoint import Endpoint
from pool_client._retry import CONNECT_TIMEOUT, Policy
from pool_client._transport import Call, Transport
from pool_protocol import operations as op
from pool_protocol.wire import HealthReply, PoolStatus, Verdict

PATIENCE = 120.0
SLACK = 60.0


class Pool:
    """A client of one pool or gateway. It needs no closing, and any loop or thread may use it.

    `url` and `token` default to SWE_ENV_SERVER_URL and SWE_POOL_TOKEN. A call sits out `patience`
    seconds of retryable failures, and waits `slack` seconds longer for a reply than its own
    timeout calls for. With `trust_env`, HTTP_PROXY and its kin apply.

    Each call's `options` are the fields of its request, which `/openapi.json` describes.

    Inside `async with pool`, or a lease's block, calls go straight out from the running loop.
    Elsewhere they pass through a background thread, which costs a little more.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = PATIENCE,
        slack: float = SLACK,
        trust_env: bool = False,
    ) -> None:
        if not (patience >= 0 and 0 < slack < float("inf")):
            raise ValueError("patience must be 0 seconds or more, and slack finite and more than 0")
        self._transport = Transport(Endpoint(url, token), Policy(patience), slack, trust_env)

    @property
    def url(self) -> str:
        """The pool's address, without any user or password."""
        return self._transport.endpoint.url

    def __repr__(self) -> str:
        return f"Pool({self.url!r})"

    async def __aenter__(self) -> Self:
        _connections.enter(self._transport.trust_env)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _connections.leave(self._transport.trust_env)

    def lease(
        self, /, image: str | None = None, **options: Any
    ) -> AbstractAsyncContextManager[Box]:
        """Hold a container for a block, with heartbeats, and release it however the block ends."""
        call = Call.of(op.ALLOCATE, options, image=image, kept_alive=True)
        return Hold(self._transport, call, lambda boxes: boxes[0])

    async def open(self, /, image: str | None = None, **options: Any) -> Box:
        """As `lease`, with no block. Any loop or thread may use the box.

        The lease is kept alive until `box.close()`, until the box is collected, or until exit.
        """
        call = Call.of(op.ALLOCATE, options, image=image, kept_alive=True)
        return await _background.call(open_box(Hold(self._transport, call, lambda boxes: boxes[0])))

    def group(
        self, /, image: str | None, count: int, **options: Any
    ) -> AbstractAsyncContextManager[list[Box]]:
        """As `lease`, for `count` containers: all or none, so that groups cannot deadlock."""
        call = Call.of(op.ALLOCATE_GROUP, options, image=image, count=count, kept_alive=True)
        return Hold(self._transport, call, list)

    def attach(self, lease_id: str) -> Box:
        """Use a lease that is held elsewhere. Its heartbeats and release stay with the holder."""
        return Box(self._transport, lease_id)

    async def evaluate(
        self, /, patch: str | None, eval_script: str | None = None, **options: Any
    ) -> Verdict:
        """Grade a patch in a new container, of an `image`, a `task` or an `instance_id`."""
        return await self._transport.call(
            op.EVALUATE, options, patch=patch, eval_script=eval_script
        )

    async def evaluation_log(self, evaluation_id: str) -> str:
        """The whole log, of which a verdict's `output` is the tail."""
        path = f"/evaluations/{quote(evaluation_id, safe='')}/log"
        content = await self._transport.send(Call("GET", path, sink=lambda body: body.read()))
        return content.decode(errors="replace")

    async def prewarm(self, /, image: str | None, count: int = 1, **options: Any) -> int:
        """Start containers ahead of their leases, and say how many are ready. 0 only pulls."""
        return (await self._transport.call(op.PREWARM, options, image=image, count=count)).ready

    async def close_lease(self, lease_id: str) -> int:
        """End a lease. Returns 1, or 0 if it had ended already."""
        return (await self._transport.call(op.CLOSE, lease_id=lease_id)).closed

    async def close_run(self, run: str) -> int:
        """End every lease with this `run` label, and say how many there were."""
        return (await self._transport.call(op.CLOSE, run=run)).closed

    async def export(
        self,
        run: str,
        target: str | os.PathLike[str] | BinaryIO,
        *,
        group: str | None = None,
        labels: Mapping[str, str | float] | None = None,
        task: str | None = None,
        details: bool = True,
    ) -> int:
        """Stream a run's episodes as JSON lines to a path or a binary file, and count them."""
        query = {"run": run, "group": group, "labels": labels, "task": task, "details": details}
        return await _export.export(self._transport, target, query)

    async def status(self) -> PoolStatus:
        """The counts of leases, waiting requests and warm containers, and each node's."""
        return (await self._transport.call(op.STATUS)).pool

    async def images(self) -> list[str]:
        """The names of the images that the pool has."""
        return (await self._transport.call(op.IMAGES)).images

    async def health(self) -> HealthReply:
        """Raise unless the pool and its engine answer now. This call sits out no outage."""
        # The second try is for a kept connection that the pool closed while it was idle.
        policy = Policy(patience=0, tries=2)
        deadline = min(CONNECT_TIMEOUT, self._transport.slack)
        call = Call("GET", "/healthz", deadline=deadline, policy=policy)
        return await self._transport.ask(HealthReply, call)

    async def drain(self, draining: bool = True) -> None:
        """Have the pool grant no new leases, or with False grant them again."""
        await self._transport.call(op.DRAIN, draining=draining)

    async def request(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        params: Mapping[str, str] | None = None,
        key: str | None = None,
        timeout: float | None = None,
        tries: int = 1,
        patience: float | None = None,
    ) -> dict[str, Any]:
        """Call any JSON route, with the credentials, retries and errors of every other call.

        `key` replaces the Idempotency-Key made for the call, and `timeout` each try's deadline.
        It is tried at least `tries` times, and `patience` replaces the pool's.
        """
        if not path.startswith("/"):
            raise ValueError(f"the path {path!r} must start with /")
        transport = self._transport
        policy = Policy(transport.policy.patience if patience is None else patience, tries)
        if not policy.patience:  # The few tries are all that there is, so spread them out.
            policy = replace(policy, first_pause=1.0)
        call = Call(method.upper(), path, body, params, key, timeout, policy)
        if call.operation and call.operation.repeat is op.Repeat.GRANT and not key:
            return await transport.acquire(call, transport.ask_json)
        return await transport.ask_json(call)
