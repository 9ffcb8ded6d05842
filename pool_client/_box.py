"""One leased container, and the holding of leases."""

import asyncio
import os
import weakref
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Generic, TypeVar

from pool_client import _background, _connections, _files
from pool_client._retry import Policy, jittered
from pool_client._transport import Call, Transport, log
from pool_protocol import operations as op
from pool_protocol.errors import BadRequest, ContainerLost, LeaseExpired, LeaseNotFound, PoolError
from pool_protocol.wire import AllocateReply, ExecResult, GroupReply, LeaseTerms, Verdict

T = TypeVar("T")

_BEATS_PER_TTL = 4
_LONGEST_BEAT = 60.0


class Box:
    """A leased container. It comes from `Pool.lease`, `group` or `attach`, or from `fork`."""

    def __init__(
        self, transport: Transport, lease_id: str, grant: AllocateReply | None = None
    ) -> None:
        self._transport = transport
        self._ended = False
        self.lease_id = lease_id
        self.container_id = grant.container_id if grant else None
        self.node_url = grant.node_url if grant else None
        self.ttl = grant.ttl if grant else None
        self.url = grant.url if grant else None
        """Reaches the container's `port`, for a lease that asked for one."""

    def __repr__(self) -> str:
        return f"Box({self.lease_id!r})"

    async def exec(self, /, command: str, **options: Any) -> ExecResult:
        """Run a command in a new bash. Its failure or timeout is a result, not an error."""
        return await self._transport.call(op.EXEC, options, lease_id=self.lease_id, command=command)

    async def diff(self, *, cwd: str | None = None) -> str:
        """A patch of all that has changed in the repository since it was leased."""
        diff = await self._transport.call(op.DIFF, lease_id=self.lease_id, cwd=cwd)
        if diff.returncode:  # An empty patch would pass for the agent's work.
            raise ContainerLost(f"there is no diff: {diff.error}. `submit` gives the verdict")
        return diff.patch

    async def evaluate(
        self, /, patch: str | None, eval_script: str | None = None, **options: Any
    ) -> Verdict:
        """Grade a patch in a new container, and keep the lease as it is."""
        return await self._transport.call(
            op.EVALUATE, options, lease_id=self.lease_id, patch=patch, eval_script=eval_script
        )

    async def submit(self, /, eval_script: str | None = None, **options: Any) -> Verdict:
        """Grade the diff in a new container, which takes over the slot. This ends the lease."""
        verdict = await self._transport.call(
            op.EVALUATE, options, lease_id=self.lease_id, eval_script=eval_script, release=True
        )
        self._ended = True
        return verdict

    def fork(
        self, count: int = 1, *, wait: float | None = None
    ) -> AbstractAsyncContextManager[list["Box"]]:
        """Lease `count` copies of this container's files, but not its processes, for a block."""
        call = Call.of(op.FORK, {"wait": wait}, lease_id=self.lease_id, count=count)
        return Hold(self._transport, call, list)

    async def read_file(self, path: str) -> bytes:
        return await _files.read(self._transport, self._file(path))

    async def write_file(self, path: str, content: bytes | str) -> None:
        """Text is written as UTF-8."""
        data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
        await _files.put(self._transport, self._file(path), data)

    async def upload(self, source: str | os.PathLike[str], path: str) -> None:
        """Stream the local file `source` to `path` in the container."""
        await _files.put(self._transport, self._file(path), Path(source))

    async def download(self, path: str, target: str | os.PathLike[str]) -> None:
        """Stream `path` in the container to the local file `target`."""
        await _files.download(self._transport, self._file(path), Path(target))

    async def narrow(
        self, allow: list[str], *, network: str | None = None, for_now: bool = False
    ) -> None:
        """Cut the lease's `allow` to a part of it. `network="none"` takes `public` away too.

        After a call `for_now`, the next may again ask for all that the lease had.
        """
        await self._transport.call(
            op.NARROW, lease_id=self.lease_id, allow=allow, network=network, for_now=for_now
        )

    async def terms(self, *, lifetime: float | None = None) -> LeaseTerms:
        """What the lease was granted. `lifetime` moves its end to that many seconds from now."""
        return await self._transport.call(op.TERMS, lease_id=self.lease_id, lifetime=lifetime)

    async def heartbeat(self) -> None:
        """Renew the lease, as every other call also does."""
        await self._transport.call(op.HEARTBEAT, lease_id=self.lease_id)

    async def close(self) -> None:
        """End the lease now. It is no error if it has ended already."""
        await self._transport.call(op.CLOSE, lease_id=self.lease_id)
        self._ended = True

    def _file(self, path: str) -> dict[str, str]:
        return {"lease_id": self.lease_id, "path": os.fspath(path)}


class Hold(Generic[T]):
    """Acquires leases, keeps them alive through a block, and releases them however it ends."""

    def __init__(self, transport: Transport, call: Call, give: Callable[[list[Box]], T]) -> None:
        self._transport = transport
        self._call: Call | None = call
        self._give = give
        self._boxes: list[Box] = []
        self._process = os.getpid()

    async def __aenter__(self) -> T:
        transport, call, self._call = self._transport, self._call, None
        if call is None:
            raise RuntimeError("this block was entered before; ask the pool for another lease")
        _connections.enter(transport.trust_env)
        try:
            grants = await transport.acquire(call, self._ask)
        except BaseException:
            await _connections.leave(transport.trust_env)
            raise
        self._process = os.getpid()
        self._boxes = [Box(transport, grant.lease_id, grant) for grant in grants]
        # On the background loop, so that they go on while a model blocks the holder's.
        self._beats = [
            _background.submit(_beat(transport, grant, weakref.ref(box)))
            for box, grant in zip(self._boxes, grants, strict=True)
        ]
        background = _background.background()
        background.loop.call_soon_threadsafe(background.holds.add, self)  # That loop reads the set.
        return self._give(self._boxes)

    async def __aexit__(self, *exception: object) -> None:
        if not self._boxes or os.getpid() != self._process:  # A child leaves its parent's alone.
            return
        try:
            await _background.release(self.close_leases())
        finally:
            await _connections.leave(self._transport.trust_env)

    def close_leases(self) -> Coroutine[Any, Any, None]:
        boxes, self._boxes = self._boxes, []
        for beat in self._beats:
            beat.cancel()
        held = [{"lease_id": box.lease_id} for box in boxes if not box._ended]
        return self._transport.close_quietly(*held)

    async def _ask(self, call: Call) -> list[AllocateReply]:
        if call.operation is op.ALLOCATE:
            grants = [await self._transport.ask(AllocateReply, call)]
        else:
            grants = (await self._transport.ask(GroupReply, call)).leases
        for name in ("allow", "prepare"):
            if call.body and call.body.get(name) and not grants[0].network:
                await self._transport.close_quietly({"key": call.key or ""})
                raise BadRequest(f"{name}: this pool is too old, and would ignore it: upgrade it")
        return grants


async def _beat(transport: Transport, grant: AllocateReply, box: weakref.ref[Box]) -> None:
    """Renew a lease until it ends, or until nobody is left who could use it."""
    interval = min(grant.ttl / _BEATS_PER_TTL, _LONGEST_BEAT)
    # The next beat is the retry: backing off further could outlast a short TTL.
    call = Call(
        "POST",
        "/heartbeat",
        {"lease_id": grant.lease_id},
        deadline=max(interval, 1.0),
        policy=Policy(patience=min(interval, 1.0)),
    )
    while True:
        await asyncio.sleep(jittered(interval))  # Or a whole group would beat at once.
        if getattr(box(), "_ended", True):
            return
        try:
            await transport.send(call)
        except (LeaseNotFound, LeaseExpired, ContainerLost):
            return  # The holder learns of it from its next call.
        except PoolError as error:
            log.info("a heartbeat of lease %s failed: %s", grant.lease_id, error)
