"""Grading in the agent's own container, where nothing can be trusted and nothing run afresh."""

import asyncio
import base64
import contextlib
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pool_protocol.errors import BadRequest
from pool_protocol.network import NONE, PUBLIC
from pool_protocol.task import SOLUTION, Environment
from pool_protocol.verifiers import Outcome, Score
from pool_protocol.verifiers.reward_file import RewardFile
from pool_server.grading.confirming import RunAside
from pool_server.grading.run import Trial
from pool_server.grading.source import Work, Workplace
from pool_server.grading.submission import Submission
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.pool import NodePool
from pool_server.pool.slot import Slot
from pool_server.runtime import ContainerSpec
from pool_server.sandbox.commands import run_script
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture

T = TypeVar("T")
_USUAL_TIME_LIMIT = 3600


def network_to_grade_on(spec: ContainerSpec, environment: Environment) -> str | None:
    """None where the container keeps its own. One that the pool does not filter always does."""
    wanted = environment.grading_network
    if spec.network not in (NONE, PUBLIC) or wanted == spec.network:
        return None
    if wanted == PUBLIC and not spec.may_open:
        raise BadRequest("network: the task's tests need one: lease by its instance_id or `task`")
    return wanted


@dataclass(frozen=True)
class InPlace:
    """A source of one container: that which is in the slot. There is no second try."""

    pool: NodePool
    slot: Slot
    first_made_from: Blueprint
    """What the lease began as, before any fork."""
    verifier: RewardFile
    environment: Environment
    cwd: str
    script: str = ""
    """Stands in for the agent, in a container that had none."""
    warnings: list[str] = field(default_factory=list)
    containers = 1

    async def use(self, work: Work[T]) -> T:
        container = self.slot.container
        assert container.blueprint
        place = Workplace(self.pool, container, self.cwd, self.pool.variables(self.environment.env))
        if self.script:
            await self._act_as_the_agent(place)
        stale = list(map(place.path, self.verifier.result_paths))
        removal = Job('rm -rf -- "$@"', 60, args=stale, user=await place.root())
        await place.sandbox.run(removal, Capture(2), Capture(2))
        for folder, packed in self.verifier.folders.items():
            await _replace_folder(place, place.path(folder), packed, self.verifier.user)
        # Last, so that a container that its agent has ended is found out, and scores 0.
        spec = container.blueprint.spec
        if network := network_to_grade_on(spec, self.environment):
            await self.pool.runtime.narrow(container.name, network, spec.allow)
        return await work(place)

    async def use_parser_image(self, work: Work[T]) -> T:
        raise TypeError("a verifier that takes a state has no parser of its own")

    async def _act_as_the_agent(self, place: Workplace) -> None:
        user, output = self.environment.user, Capture(2000)
        await _replace_folder(place, SOLUTION, "", user)
        ending = await run_script(
            place.sandbox,
            self.script,
            output,
            cwd=place.cwd,
            env=place.env,
            timeout=self.environment.time_limit or _USUAL_TIME_LIMIT,
            login=None,
            user=user,
        )
        if ending.status:
            how = "timed out" if ending.timed_out else f"exited with {ending.status}"
            self.warnings.append(f"the solution {how}. Its output:\n{output.text()}")


async def grade_state(
    trial: Trial, source: InPlace, submission: Submission, run_aside: RunAside
) -> tuple[Score, Submission]:
    """The score, and the submission with the guards and warnings that it gained."""
    verifier, again = source.verifier, replace(source, script="")
    try:
        score = await trial.run(source)
    except BadRequest as error:  # The agent may have removed the folder, a user or a program.
        score = Score(outcome=Outcome.NO_RESULTS, error=str(error))
    if score.outcome is Outcome.NO_RESULTS:
        excused = verifier.official or score.undownloaded
        if excused or not await _works_untouched(again, run_aside):
            raise BadRequest(f"no reward: {score.error}. The output ends:\n{score.output[-1000:]}")
        blame = f"{score.error}, though it works in a container that the agent has not touched"
        score = score.model_copy(update={"outcome": Outcome.FORFEITED, "error": blame})
    elif score.reward > 0 and submission.confirm:
        with contextlib.suppress(BadRequest):
            canary, _ = await run_aside(verifier.canary(), Submission(), again, False)
            if canary.reward > 0:
                blame = "a run that must fail was rewarded too"
                score = Score(outcome=Outcome.TAMPERED, error=blame, output=score.output)
            elif canary.outcome is Outcome.TESTS_FAILED:
                submission = replace(submission, guards=(*submission.guards, "canary"))
    return score, replace(submission, warnings=tuple(source.warnings))


async def _works_untouched(source: InPlace, run_aside: RunAside) -> bool:
    """Whether the verifier gives a number in a new container, which takes the agent's place."""
    await source.slot.fresh_container(source.first_made_from)
    control, _ = await run_aside(source.verifier, Submission(), source, False)
    return control.outcome in (Outcome.TESTS_FAILED, Outcome.RESOLVED)


async def _replace_folder(place: Workplace, folder: str, packed: str, owner: str | None) -> None:
    sandbox, uid = place.sandbox, Capture(100)
    await sandbox.run(Job('printf %s "$UID"', 30, user=owner), uid, Capture(2))
    archive = await asyncio.to_thread(base64.b64decode, packed)
    done = await sandbox.run_program(
        ["replace_folder"],
        *(folder, uid.text(), "fill" if archive else ""),
        stdin=archive or None,
        user=await place.root(),
    )
    if done.status:
        raise BadRequest(f"{folder} cannot be put in place: {done.message}")
