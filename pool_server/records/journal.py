"""Takes note of what happens in leases. Taking a note never waits and never raises."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from sqlite3 import Connection
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakSet

from pool_protocol import records, runs
from pool_protocol.errors import ContainerLost, LeaseNotFound, OutcomeUnknown, PoolError
from pool_protocol.processes import ProcessInfo, StartRequest
from pool_protocol.task import Task
from pool_protocol.wire import ContainerRequest, EvaluateRequest, ExecRequest, ExecResult, Verdict
from pool_server import metrics, stages
from pool_server.background import Background
from pool_server.config.node import RecordSettings
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.records import activity, entries, queries, reports
from pool_server.records.archive import Archive
from pool_server.records.entries import Graded, Happening
from pool_server.records.excerpts import Redactor
from pool_server.records.writer import Writer

T = TypeVar("T")
_COMMAND_ENDS = (3072, 1024)
_WORDS_SHOWN = 256
_OUTPUT_ENDS = (1024, 2048)
_EXEC_SECONDS = metrics.WORK_SECONDS.labels("exec")
_FAULT_ENDS = (500, 500)
_PATCH_PREAMBLE = 256
"""Agents submit by printing a patch, after at most a line or two."""


class Journal:
    def __init__(self, pool: NodePool, settings: RecordSettings, tokens: dict[str, str]) -> None:
        self._pool = pool
        self._ttl = settings.record_ttl
        self._writer = Writer(Archive(pool.store.folder, self._ttl, settings.record_budget))
        self._sampler = activity.Sampler()
        self._upkeep = Background()
        self._settled = False
        # A lease forgets its variables as it ends, which can be before its last call does.
        self._variables: WeakKeyDictionary[Lease, Mapping[str, str]] = WeakKeyDictionary()
        self._in_a_timeline: WeakSet[PoolError] = WeakSet()
        self._secrets = pool.variables(tokens)

    async def start(self) -> None:
        await self._writer.open()
        self._pool.leases.on_open.append(self._opened)
        self._pool.leases.on_end.append(self._ended)
        self._upkeep.every(0.25, self._writer.flush)
        self._upkeep.every(3, self._sample)
        self._upkeep.every(5, self._settle)
        self._upkeep.every(min(30, self._ttl), self._writer.prune)

    async def stop(self) -> None:
        await self._upkeep.stop()
        await self._sample()
        await self._writer.close()

    def allocated(self, leases: list[Lease], watch: stages.Stopwatch, task: str) -> None:
        seconds = watch.read(max(lease.container.script_seconds for lease in leases))
        whole = sum(seconds.values())
        for lease in leases:
            self._writer.add(0, entries.waited, lease.id, task, seconds)
            self._note(lease, Happening("allocate", time.time() - whole, whole, lease.terms.image))

    def executed(self, lease: Lease, request: ExecRequest, result: ExecResult) -> None:
        _EXEC_SECONDS.observe(result.duration)
        now, redactor, output = time.time(), self._redactor(lease, request.env), result.output
        event = Happening(
            "exec",
            now - result.duration,
            result.duration,
            _shown(request.command, redactor),
            redactor.ends(output, *_OUTPUT_ENDS),
            result.returncode,
            result.timed_out,
            result.oom_killed,
        )
        self._note(lease, event)
        if (start := output.find(entries.PATCH_HEADER, 0, _PATCH_PREAMBLE)) >= 0:
            patch = output[start:]
            self._writer.add(len(patch), entries.patched, lease.terms, patch, now, redactor, True)

    def started(self, lease: Lease, request: StartRequest, process: ProcessInfo) -> None:
        command = _shown(request.command, self._redactor(lease, request.env))
        self._note(lease, Happening("start", process.started_at, 0, command))

    def exited(self, lease: Lease, request: StartRequest, ended: ProcessInfo, output: str) -> None:
        redactor = self._redactor(lease, request.env)
        event = Happening(
            "process",
            ended.started_at,
            time.time() - ended.started_at,
            _shown(request.command, redactor),
            redactor.ends(
                output + (f"[swe-pool: {ended.error}]" if ended.error else ""), *_OUTPUT_ENDS
            ),
            ended.returncode,
            ended.timed_out,
            ended.oom_killed,
        )
        self._note(lease, event)

    def transferred(self, lease: Lease, what: str, seconds: float) -> None:
        text = self._redactor(lease).ends(what, *_COMMAND_ENDS)
        self._note(lease, Happening("file", time.time() - seconds, seconds, text))

    def diffed(self, lease: Lease, patch: str, seconds: float) -> None:
        metrics.WORK_SECONDS.labels("diff").observe(seconds)
        now, redactor = time.time(), self._redactor(lease)
        text = f"a patch of {len(patch)} characters" if patch else "no patch"
        self._note(lease, Happening("diff", now - seconds, seconds, text, returncode=0))
        self._writer.add(len(patch), entries.patched, lease.terms, patch, now, redactor, False)

    def evaluated(
        self,
        lease: Lease | None,
        request: EvaluateRequest,
        task: Task,
        verdict: Verdict,
        seconds: float,
    ) -> None:
        """There is no lease for a patch that was rejected before it needed a container."""
        metrics.WORK_SECONDS.labels("evaluate").observe(verdict.duration)
        graded = Graded(
            lease_id=lease.id if lease else None,
            instance_id=task.instance_id,
            run=request.run or (lease.terms.run if lease else ""),
            group=request.group or (lease.terms.group if lease else ""),
            labels=(lease.terms.labels if lease else {}) | (request.labels or {}),
            image_id=_image_id(lease) if lease else "",
            patch=request.patch or "",
            at=time.time(),
            seconds=seconds,
        )
        tests = sum(len(each.success) + len(each.failure) for _, each in verdict.tests or ())
        size = len(graded.patch) + len(verdict.output) + 128 * tests
        redactor = self._redactor(lease, task.environment.env)
        self._writer.add(size, entries.evaluated, graded, verdict, redactor)

    @contextlib.contextmanager
    def holding(self, lease_id: str, operation: str) -> Iterator[Lease]:
        """Hold a lease for a call, and put the call's failure in its timeline."""
        with self._pool.leases.hold(lease_id) as lease:
            try:
                yield lease
            except PoolError as error:
                message = self._redactor(lease).ends(str(error), *_OUTPUT_ENDS)
                what = f"{operation}: {error.code}"
                self._note(lease, Happening("error", time.time(), 0, what, message))
                self._in_a_timeline.add(error)
                if _is_a_fault(error, operation):
                    self._writer.add(len(message), entries.faulted, lease.id, error.code, message)
                raise

    @contextlib.contextmanager
    def asking(self, request: ContainerRequest | EvaluateRequest) -> Iterator[None]:
        """Put it on record if the request gets no lease. A gateway may yet find another node."""
        try:
            yield
        except PoolError as error:
            if error not in self._in_a_timeline and not stages.placed_by_a_gateway():
                self._refused(runs.Refusal.of(request, request.task_id, error), request.env)
            raise

    async def told(self, note: runs.Note) -> runs.NoteReply:
        if note.refusal:
            self._refused(note.refusal)
        return await self._read(lambda db: entries.told(db, note))

    async def latest_runs(self, query: runs.RunsQuery) -> runs.RunsReply:
        return await self._read(lambda db: reports.latest(db, query))

    async def report(self, query: runs.ReportQuery) -> runs.Report:
        return await self._read(lambda db: reports.report(db, query))

    async def leases(self, query: records.LeasesQuery) -> records.LeasesReply:
        reply = await self._read(lambda db: queries.leases(db, query))
        self._mark_busy(*reply.leases)
        return reply

    async def lease(self, lease_id: str) -> records.LeaseReply:
        reply = await self._read(lambda db: queries.lease(db, lease_id))
        self._mark_busy(reply.lease)
        return reply

    async def evaluations(self, query: records.EvaluationsQuery) -> records.EvaluationsReply:
        return await self._read(lambda db: queries.evaluations(db, query))

    async def evaluation(self, evaluation_id: str) -> records.EvaluationReply:
        return await self._read(lambda db: queries.evaluation(db, evaluation_id))

    async def activity(self, query: records.ActivityQuery) -> records.ActivityReply:
        await self._sample()
        return await self._read(lambda db: activity.read(db, query))

    def _opened(self, lease: Lease) -> None:
        self._variables[lease] = lease.terms.env
        self._writer.add(0, entries.opened, lease.terms, _image_id(lease))

    def _ended(self, lease: Lease) -> None:
        terms = lease.terms
        self._writer.add(0, entries.ended, terms.id, terms.phase, terms.cause, time.time())

    def _refused(self, refusal: runs.Refusal, env: Mapping[str, str] | None = None) -> None:
        message = self._redactor(None, env).ends(refusal.fault_message, *_FAULT_ENDS)
        refusal = refusal.model_copy(update={"fault_message": message})
        self._writer.add(len(message), entries.refused, refusal, time.time())

    def _note(self, lease: Lease, event: Happening) -> None:
        self._writer.add(len(event.text) + len(event.output), entries.happened, lease.id, event)

    def _redactor(self, lease: Lease | None, env: Mapping[str, str] | None = None) -> Redactor:
        if lease is None:
            return Redactor(self._secrets, env or {})
        own = self._variables.setdefault(lease, lease.terms.env)
        return Redactor(self._secrets, own, {"LEASE_SECRET": lease.terms.secret}, env or {})

    def _mark_busy(self, *summaries: records.LeaseSummary) -> None:
        for summary in summaries:
            lease = self._pool.leases.open.get(summary.lease_id)
            summary.busy = bool(lease and lease.calls)

    async def _read(self, query: Callable[[Connection], T]) -> T:
        if not self._settled:
            await self._settle()
        return await self._writer.read(query)

    async def _sample(self) -> None:
        slots = self._pool.slots
        if sample := self._sampler.take({"containers": slots.used, "waiting": slots.waiting}):
            self._writer.add(0, activity.add, sample)

    async def _settle(self) -> None:
        listed, leases = set(await self._writer.read(entries.open_ids)), self._pool.leases
        if listed != leases.open.keys():
            held = {each.id: (each.terms, _image_id(each)) for each in leases.open.values()}
            endings = {each: leases.ended(each) for each in listed - held.keys()}
            self._writer.add(0, entries.settle, held, endings)
        self._settled = True


def _is_a_fault(error: PoolError, operation: str) -> bool:
    """A missing file is the agent's affair. A task that cannot be graded costs its reward."""
    if isinstance(error, LeaseNotFound):  # Its holder closed it during the call.
        return False
    lost = isinstance(error, ContainerLost | OutcomeUnknown)
    return lost or error.status >= 500 or operation in ("diff", "evaluate")


def _shown(command: str | list[str], redactor: Redactor) -> str:
    if not isinstance(command, str):  # Secrets go before the quoting, which could split one.
        words = (redactor.ends(word, *_COMMAND_ENDS) for word in command[:_WORDS_SHOWN])
        command = shlex.join(words) + (" ..." if len(command) > _WORDS_SHOWN else "")
    return redactor.ends(command, *_COMMAND_ENDS)


def _image_id(lease: Lease) -> str:
    return lease.container.state.image_id
