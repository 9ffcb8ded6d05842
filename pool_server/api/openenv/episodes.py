"""Reset, step and state, whichever way they are asked for.

Nothing here hands out more of a task than its id, repository and problem statement, nor more of a
verdict than its outcome: logs, test names and warnings all tell of the hidden tests.
"""

import contextlib
import secrets
from collections.abc import AsyncIterator, Sequence

import structlog
from aiohttp import web
from pydantic import BaseModel

from pool_protocol import wire
from pool_protocol.errors import BadRequest, LeaseNotFound, PoolError
from pool_protocol.openenv import SweAction, SweObservation, SweReset, SweState
from pool_server.api.binder import NODE
from pool_server.api.openenv.sessions import SESSIONS, Session
from pool_server.node.tasks import Tasks
from pool_server.pool.store import StateUnavailable
from pool_server.pool.terms import Phase
from pool_server.sandbox.channel import KILLED
from pool_server.sandbox.sandbox import Wrecked
from pool_tasks import Task

log = structlog.get_logger()


class StepReply(BaseModel):
    observation: SweObservation
    reward: float | None
    done: bool


class NoEpisode(BadRequest):
    """The request is well formed, and comes at the wrong time."""


class Episodes:
    def __init__(self, app: web.Application, session: Session) -> None:
        self._node = app[NODE]
        self._sessions = app[SESSIONS]
        self._session = session
        self._record = session.record

    async def reset(self, asked: SweReset, *, same_task: bool = False) -> StepReply:
        """With `same_task`, the task, `ttl` and the tags default to those of the last episode."""
        record = self._record
        async with self._turn():
            task = await self._choose(asked, record.state.task_id if same_task else None)
            lease_id = self._untouched_lease(task, asked)
            if lease_id is None:
                # First, or a pool full of episodes that reset would wait for itself.
                self._sessions.release(self._session)
                record.state, record.submitted = SweState(task_id=record.state.task_id), None
                request = wire.AllocateRequest(
                    instance_id=task.instance_id,
                    ttl=asked.ttl or (record.ttl if same_task else None),
                    run=asked.run or (record.run if same_task else None),
                    group=asked.group or (record.group if same_task else None),
                    labels=asked.labels or (record.labels if same_task else None),
                    wait=asked.wait,
                )
                (lease,) = await self._node.leasing.allocate(request)
                lease_id, record.ttl, record.run = lease.id, request.ttl, request.run
                record.group, record.labels = request.group, request.labels
            record.id = record.id or lease_id
            record.state = SweState(
                episode_id=asked.episode_id or lease_id, task_id=task.instance_id, lease_id=lease_id
            )
            if self._session.closed:
                self._sessions.release(self._session)
                raise _closed()
            await self._save_if_possible()
        observation = SweObservation(
            task_id=task.instance_id, problem_statement=task.problem_statement, repo=task.repo
        )
        return StepReply(observation=observation, reward=None, done=False)

    async def step(self, action: SweAction) -> StepReply:
        async with self._turn():
            state = self._record.state
            if not (state.lease_id and state.task_id):
                raise NoEpisode("there is no episode to step in: reset first")
            if state.done:
                raise NoEpisode("the episode is over, and its state has the reward: reset first")
            if action.submit:
                verdict = await self._submit(state.lease_id)
                state.done, state.reward = True, verdict.reward
                state.outcome, state.evaluation_id = verdict.outcome, verdict.evaluation_id
                observation = SweObservation(task_id=state.task_id, outcome=verdict.outcome)
            else:
                result = await self._execute(state.lease_id, action)
                shown = result.model_dump(include=set(SweObservation.model_fields))
                observation = SweObservation(task_id=state.task_id, **shown)
            state.step_count += 1
            if self._record.secret:
                await self._save_if_possible()
        return StepReply(observation=observation, reward=state.reward or 0.0, done=state.done)

    def state(self) -> SweState:
        state = self._record.state
        if state.lease_id and not state.done:
            leases = self._node.pool.leases
            ended = leases.ended(state.lease_id)
            # A submitted patch outlives its container, and the episode with it.
            if not (ended and ended.phase is Phase.LOST and self._record.submitted is not None):
                leases.renew(leases.get(state.lease_id))
        return state

    async def _execute(self, lease_id: str, action: SweAction) -> wire.ExecResult:
        if self._record.submitted is not None:
            raise NoEpisode("this episode was submitted: submit again for its reward, or reset")
        limit = action.model_dump(include={"timeout"}, exclude_none=True)
        request = wire.ExecRequest(lease_id=lease_id, command=action.command or "", **limit)
        try:
            return await self._node.processes.execute(request)
        except Wrecked as wreck:  # Out of memory. The episode must still reach its reward.
            return wire.ExecResult(returncode=KILLED, output=str(wreck), oom_killed=True)

    async def _submit(self, lease_id: str) -> wire.Verdict:
        record = self._record
        # The lease keeps the patch. Only a session of an earlier release has it here.
        own = {"patch": record.submitted} if record.submitted else {}
        record.submitted = record.submitted or ""
        if record.secret:
            await self._sessions.save(self._session)
        request = wire.EvaluateRequest.model_validate(
            {"lease_id": lease_id, "release": True, **own}
        )
        try:
            verdict = await self._node.evaluations.evaluate(request)
        except PoolError as error:
            if type(error) not in (PoolError, BadRequest):
                raise
            # Its text may quote the script or the lists.
            log.warning("an episode cannot be graded", error=str(error)[:500])
            raise PoolError("the task could not be graded: the pool's log says why") from None
        record.submitted = None
        return verdict

    async def _choose(self, asked: SweReset, usual: str | None) -> Task:
        ids = require_tasks(self._node.tasks)
        if asked.task_id is not None:
            name = asked.task_id
        elif asked.index is not None:
            name = id_at(self._node.tasks, asked.index)
        elif asked.seed is not None:
            name = ids[asked.seed % len(ids)]
        else:
            name = usual or secrets.choice(ids)
        task = await self._node.tasks.find(name)
        if task is None:
            raise BadRequest(f"task_id: {name!r} is not in --tasks. GET /openenv/tasks lists them")
        if task.refusal:
            raise BadRequest(task.refusal)
        return task

    def _untouched_lease(self, task: Task, asked: SweReset) -> str | None:
        """A client that is handed an episode's URL begins with a reset of its own."""
        leases, state = self._node.pool.leases, self._record.state
        leases.expire()
        lease = leases.open.get(state.lease_id or "")
        if not lease or lease.terms.phase is not Phase.FRESH or self._record.submitted is not None:
            return None
        if state.task_id != task.instance_id or asked.ttl or any(asked.tags.values()):
            return None
        leases.renew(lease)
        return lease.id

    async def _save_if_possible(self) -> None:
        with contextlib.suppress(StateUnavailable):  # What has happened must still be told.
            await self._sessions.save(self._session)

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._session.turn:
            if self._session.closed:
                raise _closed()
            yield


def require_tasks(tasks: Tasks) -> Sequence[str]:
    if not tasks.ids:
        raise BadRequest("this pool has no tasks: start it with --tasks")
    return tasks.ids


def id_at(tasks: Tasks, index: int) -> str:
    ids = require_tasks(tasks)
    if not 0 <= index < len(ids):
        raise BadRequest(f"index: must be from 0 to {len(ids) - 1}")
    return ids[index]


def _closed() -> PoolError:
    return LeaseNotFound("the session was closed: reset again")
