"""The live processes of each lease. They are kept in memory only, and end with the server."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from pool_protocol import processes as wire
from pool_protocol.errors import BadRequest, ContainerLost, OutcomeUnknown, ProcessNotFound
from pool_protocol.fields import MAX_SECONDS
from pool_protocol.wire import LeaseRequest, Reply
from pool_server.background import Background
from pool_server.config.node import LeaseSettings
from pool_server.node.processes import TIME_IS_UP, resolve, time_left
from pool_server.pool.fleet import Container
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.pool.terms import Phase
from pool_server.records.journal import Journal
from pool_server.sandbox.backlog import Backlog, Budget
from pool_server.sandbox.process import LiveProcess

MAX_RUNNING = 32
MAX_KEPT = 256
"""For each lease. Beyond it, the oldest process that has ended is forgotten."""
LEASE_SHARES, POOL_SHARES = 4, 32
"""How many times --max-output a lease's processes may keep, and a pool's."""


@dataclass(slots=True)
class _Table:
    budget: Budget
    processes: dict[str, LiveProcess] = field(default_factory=dict)
    running: set[asyncio.Task[None]] = field(default_factory=set)


class LiveProcesses:
    def __init__(self, settings: LeaseSettings, pool: NodePool, journal: Journal) -> None:
        self._share = settings.max_output
        self._pool = pool
        self._journal = journal
        self._budget = Budget(POOL_SHARES * self._share)
        self._tables: dict[str, _Table] = {}
        self._background = Background()
        pool.leases.on_end.append(self._forget)

    async def stop(self) -> None:
        await self._background.stop()

    async def start(self, request: wire.StartRequest) -> wire.ProcessReply:
        with self._journal.holding(request.lease_id, "start") as lease:
            self._pool.health.require()
            container = await self._pool.use(lease)
            if not (left := time_left(lease)):
                raise BadRequest(TIME_IS_UP)
            table = self._table_with_room(lease)
            user = request.user or lease.terms.graded_in.user
            timeout = min(request.timeout or MAX_SECONDS, left)
            request = request.model_copy(update={"user": user, "timeout": timeout})
            backlog = Backlog([Budget(self._share), table.budget, self._budget])
            # While its container is being graded, a process could print the hidden tests.
            cwd = resolve(lease, request.cwd)
            process = LiveProcess(request, cwd, backlog, may_show=lambda: lease.has_container)
            task = self._background.spawn(self._run(lease, container, process, request))
            table.processes[process.info.id] = process
            table.running.add(task)
            task.add_done_callback(table.running.discard)
            task.add_done_callback(lambda _: process.ready.set())  # If cancelled before it began.
            await process.ready.wait()
            if not process.info.pid:
                table.processes.pop(process.info.id, None)
                backlog.discard()
                await asyncio.wait([task])
                if task.cancelled():
                    raise OutcomeUnknown("the lease or the server ended as the process started")
                task.result()
            self._journal.started(lease, request, process.info)
            return wire.ProcessReply(process=process.info)

    async def list(self, request: LeaseRequest) -> wire.ProcessesReply:
        with self._journal.holding(request.lease_id, "processes") as lease:
            table = self._tables.get(lease.id)
            found = table.processes.values() if table else ()
            return wire.ProcessesReply(processes=[each.info for each in found if each.info.pid])

    async def read(self, request: wire.ReadRequest) -> wire.ProcessReply:
        with self._holding(request, "read") as (lease, process):
            backlog, chunks = process.backlog, []
            try:
                if request.offset is None:
                    await backlog.until(lambda: backlog.closed, request.wait)
                else:
                    chunks = await backlog.read(request.offset, request.wait)
            finally:
                self._require_own_container(lease)
            return wire.ProcessReply(process=process.info, chunks=chunks)

    async def write(self, request: wire.WriteRequest) -> wire.WriteReply:
        with self._holding(request, "write") as (_, process):
            return wire.WriteReply(taken=await process.write(request.data, close=request.close))

    async def signal(self, request: wire.SignalRequest) -> Reply:
        with self._holding(request, "signal") as (_, process):
            await process.signal(request.signal)
            return Reply()

    async def resize(self, request: wire.ResizeRequest) -> Reply:
        with self._holding(request, "resize") as (_, process):
            await process.resize(request.columns, request.rows)
            return Reply()

    async def _run(
        self, lease: Lease, container: Container, process: LiveProcess, request: wire.StartRequest
    ) -> None:
        env = self._pool.variables(lease.terms.env, request.env)
        try:
            await process.run(container.sandbox, request, env)
        except ContainerLost as error:
            if lease.container is container:
                self._pool.leases.lose(lease, error)
            raise
        finally:
            if process.info.pid:
                self._journal.exited(lease, request, process.info, process.take_excerpt())

    @contextlib.contextmanager
    def _holding(
        self, request: wire.ProcessRequest, operation: str
    ) -> Iterator[tuple[Lease, LiveProcess]]:
        with self._journal.holding(request.lease_id, operation) as lease:
            self._require_own_container(lease)
            table = self._tables.get(lease.id)
            if not table or request.process_id not in table.processes:
                raise ProcessNotFound(
                    f"this lease has no process {request.process_id!r}. A restart of the server "
                    f"kills and forgets every process, and a lease remembers its last {MAX_KEPT}"
                )
            yield lease, table.processes[request.process_id]

    def _require_own_container(self, lease: Lease) -> None:
        if lease.terms.phase is not Phase.VACANT:  # Its processes have ended, and can say how.
            self._pool.leases.require_container(lease)

    def _table_with_room(self, lease: Lease) -> _Table:
        table = self._tables.setdefault(lease.id, _Table(Budget(LEASE_SHARES * self._share)))
        if len(table.running) >= MAX_RUNNING:
            raise BadRequest(f"this lease runs {MAX_RUNNING} processes, the most: end one first")
        if len(table.processes) >= MAX_KEPT:
            oldest = next(each for each in table.processes.values() if not each.info.running)
            table.processes.pop(oldest.info.id).backlog.discard()
        return table

    def _forget(self, lease: Lease) -> None:
        if table := self._tables.pop(lease.id, None):
            for task in table.running:
                task.cancel()
            for process in table.processes.values():
                process.backlog.discard()
