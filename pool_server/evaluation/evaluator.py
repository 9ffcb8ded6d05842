"""Gets an evaluation to a verdict, whatever happens to its container.

A fault of ours ends in a retry or an error. Only the patch's own doing becomes a verdict.
"""

import asyncio
import posixpath
import time
from weakref import WeakKeyDictionary

import structlog

from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    EngineUnavailable,
    OutcomeUnknown,
    PoolError,
)
from pool_protocol.wire import EvaluateRequest, Outcome, Verdict
from pool_server import metrics
from pool_server.background import Background, Shared
from pool_server.evaluation.assignment import Assignment
from pool_server.evaluation.attempt import Attempt, DiedInside
from pool_server.evaluation.logs import EvaluationLogs
from pool_server.grading.graders import Graders, require_swebench
from pool_server.pool.leases import Lease
from pool_server.pool.pool import Pool
from pool_server.pool.pristine import known_base
from pool_server.sandbox.patches import PatchRejected
from pool_server.sandbox.tree import BlobsLost, Tree
from pool_server.settings import Settings

log = structlog.get_logger()
_MAX_CONTAINERS = 8


class Evaluator:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self._pool = pool
        self._settings = settings
        self._background = Background()
        self._identical = Shared[Verdict](self._background)
        self._turns: WeakKeyDictionary[Lease, asyncio.Lock] = WeakKeyDictionary()
        self.graders = Graders()
        self.logs = EvaluationLogs(
            pool.store.folder / "evaluations",
            settings.record_ttl,
            settings.log_budget,
            settings.max_log,
        )

    async def evaluate(
        self, lease: Lease, request: EvaluateRequest, assignment: Assignment
    ) -> Verdict:
        """Joins an identical evaluation of the lease, and waits its turn behind any other."""
        key = (lease.id, request.model_dump_json())
        return await self._identical.run(key, lambda: self._take_turn(lease, request, assignment))

    async def reject(self, request: EvaluateRequest, assignment: Assignment) -> Verdict:
        """The verdict on a patch that no container is needed to refuse."""
        async with self.logs.new_id() as evaluation_id:
            attempt = Attempt(request, assignment, evaluation_id, self.logs, self.graders)
            return _counted(
                await attempt.without_a_run(Outcome.PATCH_REJECTED, assignment.rejection)
            )

    async def check(self, assignment: Assignment) -> None:
        """Refuse lists that cannot be graded, before a container is spent on them."""
        if assignment.lists:
            require_swebench("grading by test lists")
            await self.graders.check_parser(assignment.lists)

    async def stop(self) -> None:
        await self._background.stop()
        await self.graders.close()

    async def _take_turn(
        self, lease: Lease, request: EvaluateRequest, assignment: Assignment
    ) -> Verdict:
        async with (
            self._turns.setdefault(lease, asyncio.Lock()),
            self.logs.new_id() as evaluation_id,
        ):
            if lease.terms.ended:
                raise self._pool.leases.why_gone(lease.id)
            began = time.monotonic()
            spoiled, lease.terms.evaluating = lease.terms.evaluating, True
            lease.in_evaluation, first_container = True, lease.container
            try:
                await self._pool.leases.save_if_possible(lease)
                attempt = Attempt(request, assignment, evaluation_id, self.logs, self.graders)
                verdict = await self._persist(lease, attempt, spoiled)
                lease.terms.evaluating = verdict.outcome in (Outcome.CRASHED, Outcome.TIMEOUT)
            except PoolError as error:
                if isinstance(error, BadRequest):
                    lease.terms.evaluating = spoiled
                if lease.container is not first_container and not lease.terms.for_evaluation:
                    # Its next diff would be empty, and pass for the agent's work.
                    cause = "the container was replaced for an evaluation, which then failed"
                    self._pool.leases.end(lease, "lost", cause)
                raise
            finally:
                lease.in_evaluation = False
            await self._pool.leases.save_if_possible(lease)
        verdict.duration = round(time.monotonic() - began, 3)
        return _counted(verdict)

    async def _persist(self, lease: Lease, attempt: Attempt, spoiled: bool) -> Verdict:
        pool, terms = self._pool, lease.terms
        renew, deaths, containers = spoiled, 0, 0
        blueprint = terms.blueprint
        if attempt.request.release and not terms.for_evaluation:
            blueprint, renew = terms.evaluation_blueprint, True
            pool.spares.saw_evaluation(blueprint)

        async def try_once() -> Verdict:
            nonlocal renew
            attempt.warnings.clear()
            if renew:
                await pool.renew_container(lease, blueprint)
                await self._pool.leases.save_if_possible(lease)
            renew = True  # If this try fails, it may have left anything behind.
            return await self._try(lease, attempt)

        while True:
            try:
                return await pool.health.wait_out(try_once)
            except (ContainerLost, BlobsLost) as error:
                if terms.ended:
                    raise pool.leases.why_gone(lease.id) from None
                if isinstance(error, DiedInside) and (deaths := deaths + 1) == 2:
                    return await attempt.crashed(error)
                if (containers := containers + 1) == _MAX_CONTAINERS:
                    raise EngineUnavailable(
                        f"the evaluation keeps losing containers: {error}"
                    ) from None
                log.warning("grading again in a new container", cause=str(error) or "no base")
                metrics.REGRADES.inc()

    async def _try(self, lease: Lease, attempt: Attempt) -> Verdict:
        pool, terms, assignment = self._pool, lease.terms, attempt.assignment
        await lease.container.ready()
        sandbox = lease.container.sandbox
        cwd = posixpath.normpath(posixpath.join(terms.blueprint.cwd, attempt.request.cwd or "."))
        base = await known_base(pool, lease, cwd)
        # The official harness runs a script in the image's bare environment. Other scripts are
        # written for `bash -lc`, and get the login environment as the image has it.
        login = None if assignment.script.marked else await pool.cache.login(terms.facts_key)
        used, lease.used = lease.used, True
        if base is None or (login is None and not assignment.script.marked):
            if used:
                raise BlobsLost
            base = await pool.cache.learn_base(terms.facts_key, cwd, sandbox)
            login = (
                None
                if assignment.script.marked
                else await pool.cache.learn_login(terms.facts_key, sandbox)
            )
        # The official harness works as root. On Kubernetes there is no choice of user.
        user = await sandbox.root_user() if assignment.script.marked else None
        if user and not pool.images:
            attempt.warnings.append("run as the image's user, where the official harness is root")
            user = None
        if used and base.top:
            await Tree(sandbox, base, user).reset()
        if assignment.patch:
            try:
                await attempt.apply_patch(Tree(sandbox, base, user))
            except PatchRejected as rejection:
                await sandbox.prove_alive()
                return await attempt.without_a_run(Outcome.PATCH_REJECTED, str(rejection))

        env = self._settings.env | terms.env | (attempt.request.env or {})
        failed_pings = pool.health.failed_pings
        verdict = await attempt.run_tests(sandbox, cwd, env, login, user)
        if verdict.outcome is Outcome.TIMEOUT:
            await pool.health.check()
            if pool.health.failed_pings != failed_pings:
                raise OutcomeUnknown("the script may have been held up by the engine")
        return verdict


def _counted(verdict: Verdict) -> Verdict:
    metrics.EVALUATIONS.labels(verdict.outcome, verdict.graded_by).inc()
    log.info(
        "evaluated",
        outcome=verdict.outcome.value,
        graded_by=verdict.graded_by.value,
        evaluation_id=verdict.evaluation_id,
    )
    return verdict
