"""What is handed in for grading, checked as far as it can be without a container."""

import asyncio
from dataclasses import dataclass

from pool_protocol.task import Task
from pool_protocol.verifiers import Outcome, Verifier
from pool_protocol.verifiers.script import END_MARKER, START_MARKER, has_markers
from pool_server.sandbox.patches import PatchRejected, tidy


@dataclass(frozen=True, slots=True)
class Submission:
    patch: bytes = b""
    """Empty where the container is graded as it is."""
    rejection: str = ""
    """Why the patch cannot be tried at all."""
    guards: tuple[str, ...] = ()
    """Those that are on, from the lease's start to the verdict."""
    warnings: tuple[str, ...] = ()
    confirm: bool = False
    controlled: bool = False
    """Whether the task must be shown to tell a fix from none."""
    rejected_as: Outcome = Outcome.PATCH_REJECTED


def submit_patch(
    text: str, verifier: Verifier, guards: tuple[str, ...], *, may_be_empty: bool, confirm: bool
) -> Submission:
    """Its work grows with the patch, so run it in a thread."""
    if may_be_empty and not text.strip():
        return Submission(guards=guards)
    try:
        patch = tidy(text)
    except PatchRejected as error:
        return Submission(rejection=str(error), guards=guards)
    warnings, rejection = patch.warnings, ""
    if has_markers(verifier.eval_script) and (START_MARKER in text or END_MARKER in text):
        # Official scripts print the diff before the tests, where it could pass for their output.
        warnings.append("the patch holds the markers that frame the test output")
        if "protect_tests" in guards:
            rejection = warnings[-1]
    controlled = not (may_be_empty or verifier.official)
    return Submission(patch.data, rejection, guards, tuple(warnings), confirm, controlled)


async def submit_gold(task: Task) -> Submission:
    """The task's own patch with no guards, or no patch where it has none."""
    return await asyncio.to_thread(
        submit_patch, task.patch, task.verifier, (), may_be_empty=True, confirm=False
    )
