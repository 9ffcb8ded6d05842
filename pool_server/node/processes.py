"""What a lease's holder does in its container: commands, files and the diff."""

import posixpath
import time
from collections.abc import AsyncIterable
from dataclasses import dataclass

from pool_protocol import wire
from pool_server import metrics
from pool_server.config.node import LeaseSettings
from pool_server.pool.leases import Lease
from pool_server.pool.pool import Pool
from pool_server.pool.pristine import take_diff
from pool_server.records.journal import Journal
from pool_server.sandbox import commands
from pool_server.sandbox.output import Sink
from pool_server.sandbox.sandbox import Sandbox, Wrecked


@dataclass(frozen=True)
class Processes:
    settings: LeaseSettings
    pool: Pool
    journal: Journal

    async def execute(self, request: wire.ExecRequest) -> wire.ExecResult:
        with self.journal.holding(request.lease_id, "exec") as lease:
            result = await commands.execute(
                await self._sandbox(lease),
                request,
                _resolve(lease, request.cwd),
                self.pool.variables(lease.terms.env, request.env),
                self.settings.max_output,
            )
        metrics.COMMANDS.labels(_classify(result)).inc()
        self.journal.executed(lease, request, result)
        return result

    async def write_file(self, request: wire.FileRequest, content: AsyncIterable[bytes]) -> None:
        with self.journal.holding(request.lease_id, "files") as lease:
            await commands.write_file(
                await self._sandbox(lease), _resolve(lease, request.path), content
            )

    async def read_file(self, request: wire.FileRequest, sink: Sink) -> None:
        with self.journal.holding(request.lease_id, "files") as lease:
            await commands.read_file(
                await self._sandbox(lease), _resolve(lease, request.path), sink
            )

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


def _classify(result: wire.ExecResult) -> str:
    if result.timed_out:
        return "timeout"
    return "oom" if result.oom_killed else "failed" if result.returncode else "ok"
