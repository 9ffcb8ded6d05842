"""`/evaluate`: finds the task, a slot and the source of sandboxes, and hands them to the grader."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field, replace

from pool_protocol import wire
from pool_protocol.errors import BadRequest, PoolError, TooLarge
from pool_protocol.task import ContainerOptions, Environment, Task
from pool_protocol.verifiers import Outcome
from pool_protocol.verifiers.reward_file import RewardFile
from pool_server.background import Background, Shared
from pool_server.config.node import GradingSettings
from pool_server.grading.grader import Grader
from pool_server.grading.source import FreshContainers
from pool_server.grading.state import InPlace, network_to_grade_on
from pool_server.grading.submission import Submission, submit_patch
from pool_server.node.leasing import Leasing
from pool_server.node.processes import Processes
from pool_server.node.tasks import Tasks, require_prepared
from pool_server.pool import handover
from pool_server.pool.leases import Lease
from pool_server.pool.planner import Plan
from pool_server.pool.pool import NodePool
from pool_server.pool.terms import Phase, Terms
from pool_server.records.journal import Journal


@dataclass(frozen=True)
class Evaluations:
    settings: GradingSettings
    pool: NodePool
    tasks: Tasks
    leasing: Leasing
    processes: Processes
    grader: Grader
    journal: Journal
    _identical: Shared[wire.Verdict] = field(default_factory=lambda: Shared(Background()))
    _diffs: Shared[wire.DiffResult] = field(default_factory=lambda: Shared(Background()))

    async def evaluate(self, request: wire.EvaluateRequest) -> wire.Verdict:
        with contextlib.nullcontext() if request.lease_id else self.journal.asking(request):
            return await self._evaluate(request)

    async def _evaluate(self, request: wire.EvaluateRequest) -> wire.Verdict:
        """A patch needs nothing of its lease's container, so a lost lease can still be graded."""
        leases = self.pool.leases
        terms = leases.ended(request.lease_id or "")
        if request.lease_id and not (terms and terms.phase is Phase.LOST):
            with self.journal.holding(request.lease_id, "evaluate") as lease:
                terms = lease.terms
                task, submission = await self._check(request, terms)
                if terms.phase is not Phase.LOST:
                    return await self._in_lease(lease, request, task, submission)
        task, submission = await self._check(request, terms)
        if task.verifier.takes == "state" and request.lease_id:
            raise leases.why_gone(request.lease_id)
        if submission.rejection:
            verdict = await self.grader.grade(task, submission, None)
            self.journal.evaluated(None, request, task, verdict, verdict.duration)
            return verdict
        lease = await self.pool.health.wait_out(lambda: self._lend(request, task, terms))
        try:
            with self.journal.holding(lease.id, "evaluate"):
                return await self._in_lease(lease, request, task, submission)
        finally:
            leases.enter(lease, Phase.CLOSED)

    async def stop(self) -> None:
        await self._diffs.stop()
        await self._identical.stop()
        await self.grader.scorers.close()

    async def _check(
        self, request: wire.EvaluateRequest, leased: Terms | None
    ) -> tuple[Task, Submission]:
        """All that can be refused before a container is spent."""
        task = await self.tasks.to_grade(request, leased)
        await self.grader.scorers.check(task.verifier)
        if leased and request.release and not leased.for_evaluation:
            require_prepared(leased, task)
        guards = leased.guards if leased and not leased.for_evaluation else ()
        if task.environment.hide_future is False:
            guards = tuple(guard for guard in guards if guard != "hide_future")

        def is_on(guard: str) -> bool:
            asked: bool | None = getattr(request, guard)
            usual = getattr(self.settings, guard) and not task.verifier.official
            return usual if asked is None else asked

        if task.verifier.takes == "state":
            _check_for_a_state(request)
            return task, Submission(guards=guards, confirm=is_on("confirm"))
        if is_on("protect_tests"):
            guards += ("protect_tests",)
        diff = wire.DiffResult(patch=request.patch or "")
        if request.takes_the_diff and leased:
            diff = await self._diffs.run(leased.id, lambda: self._own_diff(leased, request.cwd))
        if diff.returncode:
            reason = f"the agent left nothing to grade: {diff.error}"
            return task, Submission(rejection=reason, rejected_as=Outcome.FORFEITED, guards=guards)
        return task, await asyncio.to_thread(
            submit_patch,
            diff.patch,
            task.verifier,
            guards,
            may_be_empty=request.allow_empty_patch,
            confirm=is_on("confirm"),
        )

    async def _own_diff(self, terms: Terms, cwd: str | None) -> wire.DiffResult:
        """The lease's diff. It is saved with the lease before the container is given up."""
        if terms.submitted is not None and terms.phase is not Phase.USED:
            return wire.DiffResult(patch=terms.submitted)
        try:
            diff = await self.processes.diff(wire.DiffRequest(lease_id=terms.id, cwd=cwd))
        except TooLarge as error:
            return wire.DiffResult(patch="", returncode=1, error=str(error))
        if not diff.returncode:
            terms.submitted = diff.patch
        return diff

    async def _lend(self, request: wire.EvaluateRequest, task: Task, lost: Terms | None) -> Lease:
        """A lease that lasts for one evaluation."""
        labels = wire.AllocateRequest(
            instance_id=task.instance_id,
            run=request.run or (lost.run if lost else None),
            group=request.group or (lost.group if lost else None),
            labels=request.labels or (lost.labels if lost else None),
            wait=request.wait,
            for_evaluation=True,
        )
        (lease,) = await self.leasing.grant(labels, _for_container(task, lost), 1, "", stored=False)
        return lease

    async def _in_lease(
        self, lease: Lease, request: wire.EvaluateRequest, task: Task, submission: Submission
    ) -> wire.Verdict:
        """Joins an identical evaluation of the lease, and waits its turn behind any other."""

        async def in_turn() -> wire.Verdict:
            async with lease.turn:
                if submission.rejection:
                    return await self.grader.grade(task, submission, None)
                try:
                    return await self._grade(lease, request, task, submission)
                except PoolError:
                    if lease.terms.phase in (Phase.CLOSED, Phase.EXPIRED):
                        raise self.pool.leases.why_gone(lease.id) from None
                    raise

        if task.verifier.takes == "state" and lease.terms.phase is Phase.VACANT:
            await self.pool.use(lease)  # It gets its files back.
        began = time.monotonic()
        verdict = await self._identical.run((lease.id, request.model_dump_json()), in_turn)
        if request.takes_the_diff:
            request = request.model_copy(update={"patch": submission.patch.decode()})
        self.journal.evaluated(lease, request, task, verdict, time.monotonic() - began)
        if request.release:
            # Its write is not awaited, so that the verdict is stored first. After a crash between
            # the two, a repeat must not find the lease closed and no reply.
            self.pool.leases.enter(lease, Phase.CLOSED)
        return verdict

    async def _grade(
        self, lease: Lease, request: wire.EvaluateRequest, task: Task, submission: Submission
    ) -> wire.Verdict:
        pool, wait = self.pool, self.pool.wait(request.wait)
        # A lease that was lent for this request began in the request's folder.
        cwd = request.cwd if request.lease_id and request.cwd else "."
        env = pool.variables(task.environment.env)
        async with contextlib.AsyncExitStack() as held:
            if isinstance(verifier := task.verifier, RewardFile):
                made_from, wanted = lease.terms.blueprint, task.environment
                network_to_grade_on(made_from.spec, wanted)  # It may refuse, and keep the lease.
                own = await held.enter_async_context(handover.container(pool, lease))
                source = InPlace(pool, own, made_from, verifier, wanted, cwd, request.patch or "")
                return await self.grader.grade(task, submission, source)

            async def make_plan() -> Plan:
                await pool.count_leftovers()
                wanted = _for_container(task, lease.terms)
                return await held.enter_async_context(
                    pool.planner.plan(wanted, evaluation=True, wait=wait)
                )

            plan = await pool.health.wait_out(make_plan)
            if request.takes_the_diff:  # Again, since a call on the lease meanwhile cleared it.
                lease.terms.submitted = submission.patch.decode()
            slot, warnings = await held.enter_async_context(
                handover.slot(pool, lease, plan.blueprint, wait, for_good=request.release)
            )
            submission = replace(submission, warnings=(*submission.warnings, *warnings))
            verdict = await self.grader.grade(
                task, submission, FreshContainers(pool, slot, plan.blueprint, cwd, env)
            )
        verdict.image_id = plan.image.id if plan.image else ""
        return verdict


def _for_container(task: Task, leased: Terms | None) -> Environment:
    """A lease's `setup` ran in the lease's folder, wherever the evaluation is to run."""
    return task.environment.model_copy(update={"cwd": leased.graded_in.cwd} if leased else {})


def _check_for_a_state(request: wire.EvaluateRequest) -> None:
    """It is a lease's, or else that which the script in `patch` leaves in a new container."""
    why = "the task grades the state of a container"
    patch = request.patch or ""
    if not (request.release if request.lease_id else patch.strip() or request.allow_empty_patch):
        raise BadRequest(f"lease_id: give it with `release`, or a script as `patch`, since {why}")
    if patch.lstrip().startswith(("diff --git ", "--- ")):
        raise BadRequest(f"patch: must be a shell script and not a diff, since {why}")
    fixed = {"patch", "image", *ContainerOptions.model_fields} - {"cwd", "env"}
    for name in sorted(fixed) if request.lease_id else ():
        if getattr(request, name):
            raise BadRequest(f"{name}: cannot be obeyed for a lease, since {why}")
