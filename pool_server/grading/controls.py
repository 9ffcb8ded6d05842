"""Runs with the gold patch or none, which show whether a task's evidence means anything."""

import asyncio
import hashlib
import posixpath
import re
from collections.abc import Hashable
from dataclasses import dataclass

from pool_protocol.errors import BadRequest
from pool_protocol.task import Task
from pool_protocol.verifiers import Outcome, Score
from pool_server.grading import capabilities
from pool_server.grading.confirm.observation import Observation
from pool_server.grading.confirm.reruns import References, Rerun, RerunResult
from pool_server.grading.confirming import RunAside
from pool_server.grading.source import FreshContainers
from pool_server.grading.submission import Submission, submit_gold
from pool_server.sandbox.sandbox import FilledTheNode

_CURE = "Send FAIL_TO_PASS and PASS_TO_PASS, or give the pool the task with --tasks"
# A script's trace, and git's words as it puts the tests in place, name files that never ran.
_NOT_FROM_A_RUNNER = re.compile(
    r"^(\+|--- |diff --git |(Checking|Applied) patch |\t(\S+$|modified:|new file:)).*", re.MULTILINE
)


@dataclass(frozen=True)
class Controls:
    run_aside: RunAside
    references: References

    async def require_a_failure_without_a_patch(self, task: Task, source: FreshContainers) -> None:
        """Test lists say what must change. A script without them has to show it.

        So has one whose image was built from the fixed code, since it may not build again.
        """
        if task.verifier.kind == "tests" and not task.verifier.bug_paths:
            return

        async def run(_: Rerun) -> RerunResult:
            score, _trial = await self.run_aside(task.verifier, Submission(), source, False)
            return RerunResult(score.outcome is Outcome.RESOLVED, Observation())

        key = await asyncio.to_thread(_key, task, source)
        if (await self.references.get(key, Rerun("none", watched=False), run)).passed:
            if task.lists_tests:
                raise BadRequest(
                    "the task's tests pass with no patch: its test command may not rebuild the code"
                )
            raise BadRequest(
                "eval_script: it passes with no patch, so it cannot tell a fix from none. "
                f"{_CURE}, or end the script with a test that fails until the bug is fixed. "
                "allow_empty_patch=True grades by it all the same"
            )

    async def require_room_for_the_task(self, task: Task, source: FreshContainers) -> None:
        """After a run that filled the node within its limit, which any run of the task may do."""
        _, control = await self.run_aside(task.verifier, await submit_gold(task), source, False)
        if isinstance(control.crash, FilledTheNode):
            raise control.crash.as_refusal()

    async def discount_a_stale_build(
        self, task: Task, source: FreshContainers, score: Score
    ) -> Score:
        """After a build that the patch broke, the image's old programs run, and they may pass."""
        if not (score.unbuilt and score.outcome is Outcome.RESOLVED):
            return score

        async def run(_: Rerun) -> RerunResult:
            control, _trial = await self.run_aside(
                task.verifier, await submit_gold(task), source, False
            )
            return RerunResult(not control.unbuilt, Observation())

        key = "build", await asyncio.to_thread(_key, task, source)
        if not (await self.references.get(key, Rerun("gold", watched=False), run)).passed:
            return score  # That step always fails.
        error = "the patch breaks the step before the tests, so what passed was not its code"
        failed = {"outcome": Outcome.TESTS_FAILED, "reward": 0.0, "error": error}
        return score.model_copy(update=failed)

    async def require_its_capabilities(self, task: Task, source: FreshContainers) -> None:
        """After a failure whose log says that a sandbox was denied."""

        async def run(_: Rerun) -> RerunResult:
            _score, trial = await self.run_aside(
                task.verifier, await submit_gold(task), source, False
            )
            return RerunResult(not trial.sandbox_denied, Observation())

        key = "capabilities", await asyncio.to_thread(_key, task, source)
        if not (await self.references.get(key, Rerun("gold", watched=False), run)).passed:
            raise BadRequest(capabilities.CURE)

    async def require_that_it_could_pass(
        self, task: Task, source: FreshContainers, score: Score
    ) -> None:
        """A failure that shows no failed test may be the environment's, or the script's."""
        silent = score.outcome is Outcome.NO_RESULTS
        if not (silent or (score.outcome is Outcome.TESTS_FAILED and not task.lists_tests)):
            return
        gold = await submit_gold(task)

        async def run(_: Rerun) -> RerunResult:
            control, _trial = await self.run_aside(task.verifier, gold, source, False)
            if control.outcome is Outcome.NO_RESULTS:
                await asyncio.to_thread(_require_a_runner, task, control, bool(gold.patch))
            if gold.patch and control.outcome is Outcome.TESTS_FAILED and not task.lists_tests:
                raise BadRequest(f"eval_script: the task's own gold patch fails it. {_CURE}")
            return RerunResult(control.outcome is Outcome.RESOLVED, Observation())

        rerun = Rerun("gold", watched=False)
        if silent and not await asyncio.to_thread(_reached, task, score):
            await run(rerun)  # An environment that worked a minute ago may have lost its network.
        elif gold.patch:
            await self.references.get(await asyncio.to_thread(_key, task, source), rerun, run)


def _key(task: Task, source: FreshContainers) -> Hashable:
    graded = f"{task.verifier.model_dump_json()}{task.patch!a}"
    return "control", source.key, hashlib.sha256(graded.encode()).digest()


def _require_a_runner(task: Task, control: Score, with_gold: bool) -> None:
    """With no patch, the hidden tests may fail to load only because they need the fix."""
    if with_gold or not _reached(task, control):
        patch = "the gold patch" if with_gold else "no patch"
        raise BadRequest(
            f"the task's environment is broken: its script gives no results with {patch} "
            f"({control.error}). Its output ends:\n{control.output[-1000:]}"
        )


def _reached(task: Task, score: Score) -> bool:
    """Whether the output names a file of the tests, as a runner's error does."""
    words = set(re.findall(r"[\w-]+(?:\.\w+)?", _NOT_FROM_A_RUNNER.sub("", score.output)))
    names = {posixpath.basename(path) for path in task.verifier.protected_paths}
    return not words.isdisjoint(names)
