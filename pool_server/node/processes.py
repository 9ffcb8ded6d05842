"""What a lease's holder does in its container: commands, files and the diff."""

import math
import posixpath
import time
from collections.abc import AsyncIterable
from dataclasses import dataclass

from pool_protocol import wire
from pool_protocol.errors import BadRequest
from pool_server import metrics
from pool_server.config.node import LeaseSettings
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.pool.pristine import take_diff
from pool_server.records.journal import Journal
from pool_server.sandbox import commands
from pool_server.sandbox.output import Sink
from pool_server.sandbox.sandbox import Sandbox, Wrecked

_TIME_IS_UP = "the lease's time_limit has passed: submit it"


@dataclass(frozen=True)
class Processes:
    settings: LeaseSettings
    pool: NodePool
    journal: Journal

    async def execute(self, request: wire.ExecRequest) -> wire.ExecResult:
        with self.journal.holding(request.lease_id, "exec") as lease:
            sandbox, left = await self._sandbox(lease), _time_left(lease)
            if not left:  # A result and not an error, so that the episode goes on to its reward.
                return wire.ExecResult(returncode=-1, output=_TIME_IS_UP, timed_out=True)
            user = request.user or lease.terms.graded_in.user
            result = await commands.execute(
                sandbox,
                request.model_copy(update={"user": user, "timeout": min(request.timeout, left)}),
                _resolve(lease, request.cwd),
                self.pool.variables(lease.terms.env, request.env),
                self.settings.max_output,
            )
        metrics.COMMANDS.labels(_classify(result)).inc()
        self.journal.executed(lease, request, result)
        return result

    async def write_file(self, request: wire.FileRequest, content: AsyncIterable[bytes]) -> None:
        with self.journal.holding(request.lease_id, "files") as lease:
            if not _time_left(lease):
                raise BadRequest(_TIME_IS_UP)
            path, user = _resolve(lease, request.path), lease.terms.graded_in.user
            await commands.write_file(await self._sandbox(lease), path, content, user)

    async def read_file(self, request: wire.FileRequest, sink: Sink) -> None:
        with self.journal.holding(request.lease_id, "files") as lease:
            path, user = _resolve(lease, request.path), lease.terms.graded_in.user
            await commands.read_file(await self._sandbox(lease), path, sink, user)

    async def diff(self, request: wire.DiffRequest) -> wire.DiffResult:
        pool, began = self.pool, time.monotonic()
        try:
            with self.journal.holding(request.lease_id, "diff") as lease:
                cwd = posixpath.normpath(_resolve(lease, request.cwd))
                pool.spares.expect_evaluation(lease.terms.evaluation_blueprint)
                patch = await pool.health.wait_out(
                    lambda: take_diff(pool, lease, cwd, pool.wait(None))
                )
        except Wrecked as wreck:  # Not an error, which older workers would send ten times more.
            return wire.DiffResult(patch="", returncode=1, error=str(wreck))
        self.journal.diffed(lease, patch, time.monotonic() - began)
        return wire.DiffResult(patch=patch)

    async def _sandbox(self, lease: Lease) -> Sandbox:
        self.pool.health.require()
        return (await self.pool.use(lease)).sandbox


def _resolve(lease: Lease, path: str | None) -> str:
    cwd = lease.terms.blueprint.cwd
    return posixpath.join(cwd, path) if path else cwd


def _time_left(lease: Lease) -> float:
    limit = lease.terms.graded_in.time_limit or math.inf
    return max(0, lease.terms.granted_at + limit - time.time())


def _classify(result: wire.ExecResult) -> str:
    if result.timed_out:
        return "timeout"
    return "oom" if result.oom_killed else "failed" if result.returncode else "ok"
