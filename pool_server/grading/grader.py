"""Grades one submission: the official run, and then the confirmation of a pass."""

import time
from functools import partial

import structlog

from pool_protocol.task import Task
from pool_protocol.verifiers import AnyVerifier, GradedBy, Outcome, Score
from pool_protocol.wire import Verdict
from pool_server import metrics
from pool_server.grading.confirm.confirmation import Conclusion
from pool_server.grading.confirm.reruns import References
from pool_server.grading.confirming import confirm
from pool_server.grading.controls import Controls
from pool_server.grading.cores import Cores
from pool_server.grading.logs import EvaluationLogs
from pool_server.grading.run import Trial
from pool_server.grading.scorers import Scorers
from pool_server.grading.source import FreshContainers, Source
from pool_server.grading.state import InPlace, grade_state
from pool_server.grading.submission import Submission
from pool_server.sandbox.sandbox import FilledTheNode

log = structlog.get_logger()
_LOGGED = {"outcome", "graded_by", "evaluation_id"}


class Grader:
    def __init__(self, logs: EvaluationLogs, cores: Cores) -> None:
        self.logs = logs
        self.scorers = Scorers()
        self._references = References()
        self._controls = Controls(self.run_aside, self._references)
        self._trial = partial(Trial, logs, self.scorers, cores)

    async def grade(self, task: Task, submission: Submission, source: Source | None) -> Verdict:
        """The verdict, with the whole log under its id. A rejected patch needs no `source`."""
        began, verifier = time.monotonic(), task.verifier
        controlled = (
            source if submission.controlled and isinstance(source, FreshContainers) else None
        )
        if controlled:
            await self._controls.require_a_failure_without_a_patch(task, controlled)
        async with self.logs.new_id() as evaluation_id:
            trial = self._trial(verifier, submission, evaluation_id)
            if isinstance(source, InPlace):
                score, submission = await grade_state(trial, source, submission, self.run_aside)
            else:
                score = await (trial.run(source) if source else trial.reject(submission.rejection))
            if trial.sandbox_denied and isinstance(source, FreshContainers):
                await self._controls.require_its_capabilities(task, source)
            if isinstance(trial.crash, FilledTheNode) and isinstance(source, FreshContainers):
                await self._controls.require_room_for_the_task(task, source)
            if controlled:
                await self._controls.require_that_it_could_pass(task, controlled, score)
                score = await self._controls.discount_a_stale_build(task, controlled, score)
            checked = Conclusion()
            passed = score.outcome is Outcome.RESOLVED
            if passed and submission.confirm and isinstance(source, FreshContainers):
                checked = await confirm(
                    task, submission, trial, source, self.run_aside, self._references
                )
        if checked.outcome is not Outcome.RESOLVED:
            change = {"outcome": checked.outcome, "reward": 0.0, "error": checked.error}
            score = score.model_copy(update=change)
        warnings = [*submission.warnings, *trial.patched.warnings, *checked.warnings]
        verdict = Verdict(
            **dict(score),
            resolved=score.outcome is Outcome.RESOLVED,
            graded_by=GradedBy(verifier.kind),
            warnings=[*filter(None, [verifier.caveat]), *warnings],
            guards=[*submission.guards, *map(str, checked.guards)],
            evaluation_id=evaluation_id,
            duration=round(time.monotonic() - began, 3),
        )
        metrics.EVALUATIONS.labels(verdict.outcome, verdict.graded_by).inc()
        log.info("evaluated", **verdict.model_dump(mode="json", include=_LOGGED))
        return verdict

    async def run_aside(
        self, verifier: AnyVerifier, submission: Submission, source: Source, watched: bool = False
    ) -> tuple[Score, Trial]:
        """A run that is nobody's verdict, so its log is not kept."""
        async with self.logs.new_id() as log_id:
            trial = self._trial(verifier, submission, log_id, watched=watched)
            try:
                return await trial.run(source), trial
            finally:
                await self.logs.remove(log_id)
