"""The operations of the protocol, from a parsed request to its reply. It knows no HTTP."""

import asyncio
import contextlib
import posixpath
import secrets
import time
from collections.abc import AsyncIterable, Iterator
from dataclasses import replace

import structlog

from pool_protocol import wire
from pool_protocol.errors import BadRequest, EngineUnavailable, PoolError
from pool_server import metrics
from pool_server.evaluation.assignment import Assignment, assign
from pool_server.evaluation.evaluator import Evaluator
from pool_server.hosting.hosted import Hosting
from pool_server.pool.leases import Lease, Terms
from pool_server.pool.pool import Pool
from pool_server.pool.pristine import take_diff
from pool_server.records.journal import Journal
from pool_server.runtime import ImageInfo
from pool_server.sandbox import commands
from pool_server.sandbox.output import Sink
from pool_server.settings import Settings
from pool_tasks import Task, TaskSet

_HEARTBEAT_PATIENCE = 1


class Service:
    def __init__(self, settings: Settings, pool: Pool, tasks: TaskSet | None) -> None:
        self.settings = settings
        self.pool = pool
        self.tasks = tasks
        self.evaluator = Evaluator(pool, settings)
        self.hosting = Hosting(pool, settings)
        self.journal = Journal(pool, settings)

    async def allocate(
        self, request: wire.AllocateRequest, count: int = 1, key: str = ""
    ) -> list[Lease]:
        """`key` is the Idempotency-Key. Leases remember it, in case a crash loses the reply."""
        if granted := self.pool.leases.granted_under(key):
            return granted
        if not is_evaluation(request):
            return await self._grant(request, count, key)
        # Existing trainers score any error here as a failed patch.
        return await self.pool.health.wait_out(lambda: self._grant(request, count, key))

    async def fork(self, request: wire.ForkRequest, key: str = "") -> list[Lease]:
        if granted := self.pool.leases.granted_under(key):
            return granted
        began = time.monotonic()
        with self._holding(request.lease_id, "fork") as parent:
            await parent.container.ready()
            leases = await self.pool.fork(parent, request.count, self._wait(request.wait), key)
        for lease in leases:
            self.journal.allocated(lease, time.monotonic() - began)
        return leases

    async def prewarm(self, request: wire.PrewarmRequest) -> wire.PrewarmReply:
        self.pool.require_open()
        async with self.pool.planner.plan(
            request.image, request, evaluation=is_evaluation(request), wait=self._wait(request.wait)
        ) as plan:
            ready = await self.pool.prewarm(plan.blueprint, request.count) if request.count else 0
        return wire.PrewarmReply(ready=ready)

    async def heartbeat(self, lease_id: str) -> None:
        with self._holding(lease_id, "heartbeat") as lease:
            sandbox = lease.container.sandbox
            if sandbox.connected or lease.in_evaluation or self.pool.health.fault:
                return
            # The lease is renewed whether or not the engine has time for us.
            with contextlib.suppress(TimeoutError, EngineUnavailable):
                async with asyncio.timeout(_HEARTBEAT_PATIENCE):
                    await sandbox.check_alive()

    async def execute(self, request: wire.ExecRequest) -> wire.ExecResult:
        with self._holding(request.lease_id, "exec") as lease:
            await self._begin_use(lease)
            result = await commands.execute(
                lease.container.sandbox,
                request,
                _resolve(lease, request.cwd),
                self.settings.env | lease.terms.env | (request.env or {}),
                self.settings.max_output,
            )
        metrics.COMMANDS.labels(_classify(result)).inc()
        self.journal.executed(lease, request, result)
        return result

    async def write_file(self, request: wire.FileRequest, content: AsyncIterable[bytes]) -> None:
        with self._holding(request.lease_id, "files") as lease:
            await self._begin_use(lease)
            await commands.write_file(
                lease.container.sandbox, _resolve(lease, request.path), content
            )

    async def read_file(self, request: wire.FileRequest, sink: Sink) -> None:
        with self._holding(request.lease_id, "files") as lease:
            self.pool.health.require()
            await lease.container.ready()
            await commands.read_file(lease.container.sandbox, _resolve(lease, request.path), sink)

    async def diff(self, request: wire.DiffRequest) -> wire.DiffResult:
        began = time.monotonic()
        with self._holding(request.lease_id, "diff") as lease:
            cwd = posixpath.normpath(_resolve(lease, request.cwd))
            self.pool.spares.expect_evaluation(lease.terms.evaluation_blueprint)
            result = await self.pool.health.wait_out(
                lambda: take_diff(self.pool, lease, cwd, self.settings.queue_wait)
            )
        self.journal.diffed(lease, result, time.monotonic() - began)
        return result

    async def evaluate(self, request: wire.EvaluateRequest) -> wire.Verdict:
        lost = self.pool.leases.ended(request.lease_id or "")
        if request.lease_id and not (lost and lost.ended == "lost"):
            with self._holding(request.lease_id, "evaluate") as lease:
                _, assignment = await self._assign(request, lease.terms.instance_id)
                if lease.terms.ended != "lost":
                    verdict = await self._grade(lease, request, assignment)
                    if request.release:
                        # Not awaited, so that the verdict is stored first. After a crash between
                        # the two, a repeat must not find the lease closed and no reply.
                        self.pool.leases.end(lease, "closed")
                    return verdict
            lost = lease.terms
        # A patch needs nothing of a lost container, so it is graded in a new one.
        task, assignment = await self._assign(request, lost.instance_id if lost else "")
        image = lost.image if lost else request.image or (task and task.image)
        if not image:
            raise BadRequest("lease_id: give it, or an image, or an instance_id from --tasks")
        if assignment.rejection:
            return await self._grade(None, request, assignment)
        lease = await self.pool.health.wait_out(lambda: self._lend(request, image, lost))
        try:
            with self._holding(lease.id, "evaluate"):
                return await self._grade(lease, request, assignment)
        finally:
            self.pool.leases.end(lease, "closed")

    async def close(self, request: wire.CloseRequest) -> wire.CloseReply:
        leases = self.pool.leases
        if request.lease_id:
            chosen = [lease] if (lease := leases.open.get(request.lease_id)) else []
        elif request.key:
            chosen = leases.granted_under(request.key)
        else:
            chosen = [lease for lease in leases.open.values() if lease.terms.run == request.run]
        await leases.close(chosen)
        return wire.CloseReply(closed=len(chosen))

    def status(self, url: str) -> wire.StatusReply:
        pool = self.pool
        leases, waiting, warm = len(pool.leases.open), pool.slots.waiting, pool.spares.ready
        node = wire.NodeStatus(
            url=url,
            active_containers=pool.slots.used,
            max_containers=pool.slots.capacity,
            healthy=not pool.health.fault,
            error=pool.health.fault,
            draining=pool.draining,
            leases=leases,
            waiting=waiting,
            warm=warm,
        )
        return wire.StatusReply(
            pool=wire.PoolStatus(total_leases=leases, waiting=waiting, warm=warm, nodes=[node])
        )

    async def find_task(self, instance_id: str) -> Task | None:
        if self.tasks is None or instance_id not in self.tasks:
            return None
        return await asyncio.to_thread(self.tasks.get, instance_id)

    async def _grant(
        self, request: wire.AllocateRequest, count: int, key: str, *, stored: bool = True
    ) -> list[Lease]:
        pool, began = self.pool, time.monotonic()
        structlog.contextvars.bind_contextvars(instance_id=request.instance_id or "")
        evaluation, wait = is_evaluation(request) or not stored, self._wait(request.wait)
        pool.require_open(evaluation=evaluation)
        async with pool.planner.plan(
            request.image, request, evaluation=evaluation, wait=wait
        ) as plan:
            hosted, blueprint = request.port is not None, plan.blueprint
            if hosted and not pool.images:
                env = tuple((self.settings.env | (request.env or {})).items())
                blueprint = replace(blueprint, spec=replace(blueprint.spec, env=env))
                blueprint = replace(blueprint, own_command=True)
            terms = [
                Terms(
                    image=request.image,
                    blueprint=blueprint,
                    evaluation_blueprint=plan.evaluation,
                    ttl=request.ttl or self.settings.lease_ttl,
                    instance_id=request.instance_id or "",
                    run=request.run or "",
                    env=dict(request.env or {}),
                    for_evaluation=evaluation,
                    origin="" if hosted else key,  # Not until its server is up.
                    port=request.port,
                    secret=secrets.token_urlsafe(24) if hosted else "",
                )
                for _ in range(count)
            ]
            leases = await pool.grant(terms, wait, stored=stored)
        if hosted:
            await self._host(leases, plan.image, key)
        for lease in leases:
            self.journal.allocated(lease, time.monotonic() - began)
        return leases

    async def _host(self, leases: list[Lease], image: ImageInfo | None, key: str) -> None:
        try:
            with contextlib.ExitStack() as holds:
                for lease in leases:
                    holds.enter_context(self.pool.leases.hold(lease.id)).used = True
                starts = (self.hosting.start(lease, image) for lease in leases)
                await asyncio.gather(*starts)
            for lease in leases:
                lease.terms.origin = key
            await self.pool.leases.save(*leases)
        except BaseException:
            for lease in leases:
                self.pool.leases.end(lease, "closed")
            raise

    async def _lend(self, request: wire.EvaluateRequest, image: str, lost: Terms | None) -> Lease:
        """A lease that lasts for one evaluation."""
        if lost is None:
            fields = {name: getattr(request, name) for name in wire.ContainerRequest.model_fields}
            (lease,) = await self._grant(
                wire.AllocateRequest(image=image, **fields), 1, "", stored=False
            )
            return lease
        terms = replace(lost.for_fork(""), blueprint=lost.evaluation_blueprint, for_evaluation=True)
        (lease,) = await self.pool.grant([terms], self._wait(request.wait), stored=False)
        return lease

    async def _assign(
        self, request: wire.EvaluateRequest, leased_as: str
    ) -> tuple[Task | None, Assignment]:
        instance_id = (request.instance_id or leased_as).removesuffix(wire.EVALUATION_SUFFIX)
        task = await self.find_task(instance_id)
        assignment = await asyncio.to_thread(assign, request, instance_id, task, self.settings)
        await self.evaluator.check(assignment)
        return task, assignment

    async def _grade(
        self, lease: Lease | None, request: wire.EvaluateRequest, assignment: Assignment
    ) -> wire.Verdict:
        if lease is None or assignment.rejection:
            verdict = await self.evaluator.reject(request, assignment)
        else:
            verdict = await self.evaluator.evaluate(lease, request, assignment)
        self.journal.evaluated(lease, request, verdict)
        return verdict

    @contextlib.contextmanager
    def _holding(self, lease_id: str, operation: str) -> Iterator[Lease]:
        with self.pool.leases.hold(lease_id) as lease:
            try:
                yield lease
            except PoolError as error:
                self.journal.failed(lease, operation, error)
                raise

    async def _begin_use(self, lease: Lease) -> None:
        self.pool.health.require()
        await lease.container.ready()
        lease.used = True

    def _wait(self, wait: float | None) -> float:
        return self.settings.queue_wait if wait is None else wait


def is_evaluation(request: wire.ContainerRequest) -> bool:
    return (request.instance_id or "").endswith(wire.EVALUATION_SUFFIX)


def _resolve(lease: Lease, path: str | None) -> str:
    cwd = lease.terms.blueprint.cwd
    return posixpath.join(cwd, path) if path else cwd


def _classify(result: wire.ExecResult) -> str:
    if result.timed_out:
        return "timeout"
    return "oom" if result.oom_killed else "failed" if result.returncode else "ok"
