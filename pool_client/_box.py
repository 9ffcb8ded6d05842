"""One leased container, and the holding of leases."""

import asyncio
import os
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pool_client import _background, _connections, _files
from pool_client._process import Process
from pool_client._retry import Policy, jittered
from pool_client._shell import Shell
from pool_client._transport import Call, Transport, log, new_key
from pool_protocol import operations as op
from pool_protocol.errors import BadRequest, ContainerLost, LeaseExpired, LeaseNotFound, PoolError
from pool_protocol.wire import AllocateReply, ExecResult, GroupReply, LeaseTerms, Verdict

T = TypeVar("T")
PathLike = str | os.PathLike[str]
User = str | int | None

_BEATS_PER_TTL = 4
_LONGEST_BEAT = 60.0
_LONG_INPUT = 2**19


@dataclass
class _Life:
    """What a box shares with its hold and its heartbeats, neither of which keeps the box alive."""

    lease_id: str
    ended: bool = False


class Box:
    """A leased container. It comes from `Pool.lease`, `open`, `group` or `attach`, or `fork`."""

    def __init__(
        self, transport: Transport, lease_id: str, grant: AllocateReply | None = None
    ) -> None:
        self._transport = transport
        self._life = _Life(lease_id)
        self._hold: Hold[Box] | None = None
        """Of a box that was opened, and has no block to end it."""
        self.lease_id = lease_id
        self.container_id = grant.container_id if grant else None
        self.node_url = grant.node_url if grant else None
        self.ttl = grant.ttl if grant else None
        self.url = grant.url if grant else None
        """Reaches the container's `port`, for a lease that asked for one."""

    def __repr__(self) -> str:
        return f"Box({self.lease_id!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hold": None}  # The lease stays with the original.

    async def exec(
        self, /, command: str | Sequence[str], *, stdin: str | bytes | None = None, **options: Any
    ) -> ExecResult:
        """Run text in a new login bash, or a list as a program and its arguments.

        Its failure or timeout is a result, not an error. Cancelling the call kills the command.
        """
        text = stdin if isinstance(stdin, str) and len(stdin) < _LONG_INPUT else None
        call = Call.of(op.EXEC, options | {"stdin": text}, lease_id=self.lease_id, command=command)
        if stdin and not text:
            call = _files.with_input(self._transport, call, _files.as_bytes(stdin))
        key = call.key = new_key()
        try:
            return await self._transport.ask(ExecResult, call)
        except asyncio.CancelledError:
            await _background.release(self._cancel(key))
            raise

    async def start(self, /, command: str | Sequence[str], **options: Any) -> Process:
        """Start a command as `exec` would, with no deadline, and return while it runs."""
        reply = await self._transport.call(
            op.START_PROCESS, options, lease_id=self.lease_id, command=command
        )
        return Process(self._transport, self, reply.process)

    async def process(self, process_id: str) -> Process:
        """A process that any client started in this lease."""
        reply = await self._transport.call(
            op.READ_PROCESS, lease_id=self.lease_id, process_id=process_id
        )
        return Process(self._transport, self, reply.process)

    async def processes(self) -> list[Process]:
        """Those that `start` made, running or ended, oldest first."""
        reply = await self._transport.call(op.LIST_PROCESSES, lease_id=self.lease_id)
        return [Process(self._transport, self, info) for info in reply.processes]

    def shell(
        self, *, cwd: str | None = None, env: Mapping[str, str] | None = None, user: User = None
    ) -> Shell:
        """For a block: commands that keep their folder, variables and functions."""
        start = {"cwd": cwd, "env": env, "user": user}
        return Shell(self._transport, self.lease_id, self.exec, start)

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
        self._life.ended = True
        return verdict

    def fork(self, /, count: int = 1, **options: Any) -> AbstractAsyncContextManager[list["Box"]]:
        """Lease `count` copies of this container's files, but not its processes, for a block."""
        call = Call.of(op.FORK, options, lease_id=self.lease_id, count=count)
        return Hold(self._transport, call, list)

    async def read_file(
        self, path: str, *, user: User = None, max_size: int | None = None
    ) -> bytes:
        """A file past `max_size` bytes raises `TooLarge`."""
        return await _files.read(self._transport, _files.query(self.lease_id, path, user), max_size)

    async def write_file(
        self, path: str, content: bytes | str, *, user: User = None, mode: int | None = None
    ) -> None:
        """Text is written as UTF-8. Missing folders are made."""
        query = _files.query(self.lease_id, path, user, mode)
        await _files.put(self._transport, query, _files.as_bytes(content))

    async def upload(
        self, source: PathLike, path: str, *, user: User = None, mode: int | None = None
    ) -> None:
        """Stream the local file `source` to `path` in the container."""
        query = _files.query(self.lease_id, path, user, mode)
        await _files.put(self._transport, query, Path(source))

    async def download(
        self, path: str, target: PathLike, *, user: User = None, max_size: int | None = None
    ) -> None:
        """Stream `path` in the container to the local file `target`."""
        query = _files.query(self.lease_id, path, user)
        await _files.download(self._transport, query, Path(target), max_size)

    async def upload_folder(self, source: PathLike, path: str, *, user: User = None) -> None:
        """Add what the local folder `source` holds to the folder `path`, with modes and links."""
        query = _files.query(self.lease_id, path, user)
        await _files.put_folder(self._transport, query, Path(source))

    async def download_folder(
        self, path: str, target: PathLike, *, user: User = None, max_size: int | None = None
    ) -> None:
        """Add what the folder `path` holds to the local folder `target`, and to no other."""
        query = _files.query(self.lease_id, path, user)
        await _files.download_folder(self._transport, query, Path(target), max_size)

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
        """End the lease now. It is no error if it has ended already.

        For a box from `Pool.open` it is like leaving a block: a failure is logged, never raised.
        """
        if self._hold:
            await _background.release(self._hold.close_leases())
        else:
            await self._transport.call(op.CLOSE, lease_id=self.lease_id)
        self._life.ended = True

    async def _cancel(self, key: str) -> None:
        try:
            await self._transport.call(op.CANCEL, lease_id=self.lease_id, key=key)
        except (LeaseNotFound, LeaseExpired, ContainerLost):
            pass
        except PoolError as error:
            log.warning("could not cancel a command, which runs on until its timeout: %s", error)


async def open_box(hold: "Hold[Box]") -> Box:
    """Call it on the background loop. The hold lasts as long as the box, or the process."""
    box = await hold.__aenter__()
    box._hold = hold
    weakref.finalize(box, _release_later, hold).atexit = False  # The background loop does that.
    return box


def _release_later(hold: "Hold[Box]") -> None:
    # A finalizer can run on any thread, the background loop's included, so it must not wait.
    if hold.is_ours:
        with suppress(PoolError, SystemExit):  # The process is exiting.
            _background.release_later(hold.close_leases())


class Hold(Generic[T]):
    """Acquires leases, keeps them alive through a block, and releases them however it ends."""

    def __init__(self, transport: Transport, call: Call, give: Callable[[list[Box]], T]) -> None:
        self._transport = transport
        self._call: Call | None = call
        self._give = give
        self._lives: list[_Life] = []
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
        boxes = [Box(transport, grant.lease_id, grant) for grant in grants]
        self._lives = [box._life for box in boxes]
        # On the background loop, so that they go on while a model blocks the holder's.
        self._beats = [
            _background.submit(_beat(transport, grant, weakref.ref(life)))
            for life, grant in zip(self._lives, grants, strict=True)
        ]
        background = _background.background()
        background.loop.call_soon_threadsafe(background.holds.add, self)  # That loop reads the set.
        return self._give(boxes)

    async def __aexit__(self, *exception: object) -> None:
        if not self.is_ours:
            return
        try:
            await _background.release(self.close_leases())
        finally:
            await _connections.leave(self._transport.trust_env)

    @property
    def is_ours(self) -> bool:
        """Whether there is anything to release. A forked child leaves its parent's alone."""
        return bool(self._lives) and os.getpid() == self._process

    def close_leases(self) -> Coroutine[Any, Any, None]:
        if not self.is_ours:
            return self._transport.close_quietly()
        lives, self._lives = self._lives, []
        for beat in self._beats:
            beat.cancel()
        held = [{"lease_id": life.lease_id} for life in lives if not life.ended]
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


async def _beat(transport: Transport, grant: AllocateReply, life: weakref.ref[_Life]) -> None:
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
        if getattr(life(), "ended", True):
            return
        try:
            await transport.send(call)
        except (LeaseNotFound, LeaseExpired, ContainerLost):
            return  # The holder learns of it from its next call.
        except PoolError as error:
            log.info("a heartbeat of lease %s failed: %s", grant.lease_id, error)
