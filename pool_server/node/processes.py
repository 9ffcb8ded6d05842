"""What a lease's holder does in its container: commands, files and the diff."""

import contextlib
import math
import posixpath
import time
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass, field

from pool_protocol import wire
from pool_protocol.errors import BadRequest
from pool_protocol.processes import CancelRequest, CloseShellRequest
from pool_server import metrics
from pool_server.config.node import LeaseSettings
from pool_server.node.cancels import Cancels
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.pool.pristine import take_diff
from pool_server.pool.terms import Phase
from pool_server.records.journal import Journal
from pool_server.sandbox import commands, files
from pool_server.sandbox.output import Sink
from pool_server.sandbox.sandbox import Sandbox, Wrecked
from pool_server.sandbox.sessions import forget_shell

TIME_IS_UP = "the lease's time_limit has passed: submit it"


class _Meter:
    """Counts the bytes of one transfer, in either direction."""

    size = 0

    async def of(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            self.size += len(piece)
            yield piece

    def before(self, sink: Sink) -> Sink:
        self._sink = sink
        return self

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        await self._sink.write(data)


@dataclass(frozen=True)
class Processes:
    settings: LeaseSettings
    pool: NodePool
    journal: Journal
    _cancels: Cancels = field(default_factory=Cancels)

    async def execute(
        self,
        request: wire.ExecRequest,
        stdin: AsyncIterable[bytes] | None = None,
        key: str | None = None,
    ) -> wire.ExecResult:
        """`key` is the call's Idempotency-Key, by which it can be cancelled."""
        with (
            self.journal.holding(request.lease_id, "exec") as lease,
            self._cancels.watching(lease.id, key) as cancelled,
        ):
            sandbox, left = await self._sandbox(lease), time_left(lease)
            if not left:  # A result and not an error, so that the episode goes on to its reward.
                return wire.ExecResult(returncode=-1, output=TIME_IS_UP, timed_out=True)
            user = request.user or lease.terms.graded_in.user
            result = await commands.execute(
                sandbox,
                request.model_copy(update={"user": user, "timeout": min(request.timeout, left)}),
                resolve(lease, request.cwd),
                self.pool.variables(lease.terms.env, request.env),
                request.max_output or self.settings.max_output,
                stdin,
                cancelled,
            )
        metrics.COMMANDS.labels(_classify(result)).inc()
        self.journal.executed(lease, request, result)
        return result

    async def cancel(self, request: CancelRequest) -> wire.Reply:
        with self.journal.holding(request.lease_id, "cancel") as lease:
            await self._cancels.cancel(lease.id, request.key)
        return wire.Reply()

    async def close_shell(self, request: CloseShellRequest) -> wire.Reply:
        with self.pool.leases.hold(request.lease_id) as lease:
            if lease.terms.phase is Phase.USED:
                user = request.user or lease.terms.graded_in.user
                await forget_shell(await self._sandbox(lease), request.shell, user)
        return wire.Reply()

    async def write_file(
        self, request: wire.WriteFileRequest, content: AsyncIterable[bytes]
    ) -> wire.Reply:
        async with self._transfer(request, "write") as (sandbox, path, user, meter):
            await files.write_file(sandbox, path, meter.of(content), user, request.mode)
        return wire.Reply()

    async def write_folder(
        self, request: wire.FileRequest, archive: AsyncIterable[bytes]
    ) -> wire.Reply:
        async with self._transfer(request, "write folder") as (sandbox, path, user, meter):
            await files.write_folder(sandbox, path, meter.of(archive), user)
        return wire.Reply()

    async def read_file(self, request: wire.FileRequest, sink: Sink) -> None:
        async with self._transfer(request, "read") as (sandbox, path, user, meter):
            await files.read_file(sandbox, path, meter.before(sink), user)

    async def read_folder(self, request: wire.FileRequest, sink: Sink) -> None:
        async with self._transfer(request, "read folder") as (sandbox, path, user, meter):
            await files.read_folder(sandbox, path, meter.before(sink), user)

    async def diff(self, request: wire.DiffRequest) -> wire.DiffResult:
        pool, began = self.pool, time.monotonic()
        try:
            with self.journal.holding(request.lease_id, "diff") as lease:
                cwd = posixpath.normpath(resolve(lease, request.cwd))
                pool.spares.expect_evaluation(lease.terms.evaluation_blueprint)
                patch = await pool.health.wait_out(
                    lambda: take_diff(pool, lease, cwd, pool.wait(None))
                )
        except Wrecked as wreck:  # Not an error, which older workers would send ten times more.
            return wire.DiffResult(patch="", returncode=1, error=str(wreck))
        self.journal.diffed(lease, patch, time.monotonic() - began)
        return wire.DiffResult(patch=patch)

    @contextlib.asynccontextmanager
    async def _transfer(
        self, request: wire.FileRequest, action: str
    ) -> AsyncIterator[tuple[Sandbox, str, str | None, _Meter]]:
        """Gives the sandbox, the path, the user and a meter, and notes the transfer."""
        with self.journal.holding(request.lease_id, "files") as lease:
            if action.startswith("write") and not time_left(lease):
                raise BadRequest(TIME_IS_UP)
            began, path = time.monotonic(), resolve(lease, request.path)
            user, meter = request.user or lease.terms.graded_in.user, _Meter()
            yield await self._sandbox(lease), path, user, meter
            who = f" as {request.user}" if request.user else ""
            what = f"{action} {path}{who} ({meter.size:,} bytes)"
            self.journal.transferred(lease, what, time.monotonic() - began)

    async def _sandbox(self, lease: Lease) -> Sandbox:
        self.pool.health.require()
        return (await self.pool.use(lease)).sandbox


def resolve(lease: Lease, path: str | None) -> str:
    cwd = lease.terms.blueprint.cwd
    return posixpath.join(cwd, path) if path else cwd


def time_left(lease: Lease) -> float:
    limit = lease.terms.graded_in.time_limit or math.inf
    return max(0, lease.terms.granted_at + limit - time.time())


def _classify(result: wire.ExecResult) -> str:
    if result.timed_out:
        return "timeout"
    return "oom" if result.oom_killed else "failed" if result.returncode else "ok"
