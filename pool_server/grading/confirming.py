"""Gives a confirmation its facts about the task, and its containers."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

import structlog

from pool_protocol.errors import BadRequest
from pool_protocol.task import Task
from pool_protocol.verifiers import AnyVerifier, Outcome, Score
from pool_server.grading.confirm import expectations
from pool_server.grading.confirm.confirmation import Conclusion, Confirmation
from pool_server.grading.confirm.reruns import References, Rerun, RerunResult
from pool_server.grading.run import Trial
from pool_server.grading.source import FreshContainers, Source
from pool_server.grading.submission import Submission, submit_gold

log = structlog.get_logger()
RunAside = Callable[[AnyVerifier, Submission, Source, bool], Awaitable[tuple[Score, Trial]]]


async def confirm(
    task: Task,
    submission: Submission,
    official: Trial,
    source: FreshContainers,
    run_aside: RunAside,
    references: References,
) -> Conclusion:
    calls = official.patched.calls
    if calls is None:
        return Conclusion()
    if not await asyncio.to_thread(expectations.can_be_watched, calls):
        return Conclusion()
    # The probe must not push a slow pass over the limit, nor a missing network hang for all of it.
    limit = min(2 * task.verifier.timeout, 5 * official.seconds + 120)
    verifier = task.verifier.model_copy(update={"timeout": limit})

    async def run(rerun: Rerun) -> RerunResult:
        handed_in = submission if rerun.patch == "submitted" else Submission()
        if rerun.patch == "gold":
            handed_in = await submit_gold(task)
        containers = source.offline() if rerun.offline else source
        score, trial = await run_aside(verifier, handed_in, containers, rerun.watched)
        if score.outcome is Outcome.PATCH_REJECTED and rerun.patch == "gold":
            return await run(replace(rerun, patch="none"))
        if trial.seen.faults:
            log.warning("the probe could not make a check", faults=sorted(trial.seen.faults)[:3])
        return RerunResult(score.outcome is Outcome.RESOLVED, trial.seen)

    def prepare() -> Confirmation:
        graded = f"{task.verifier.model_dump_json(exclude={'timeout'})}{task.patch!a}"
        return Confirmation(
            run,
            references,
            task=(source.key, hashlib.sha256(graded.encode()).digest()),
            targets=expectations.targets(verifier, calls),
            script=verifier.eval_script,
            has_gold=bool(task.patch.strip()),
            has_network=source.has_network,
            can_go_offline=source.has_network,
            changes_the_build=expectations.changes_the_build(official.patched.paths),
        )

    confirmation = await asyncio.to_thread(prepare)
    try:
        return await confirmation.conclude()
    except BadRequest:
        if not confirmation.can_go_offline:
            raise
    # The runtime cannot cut the network, or runs in each container a `setup` that needs it.
    return await replace(confirmation, can_go_offline=False).conclude()
