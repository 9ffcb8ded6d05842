"""What one evaluation is to do, from its request and the pool's task rows."""

from dataclasses import dataclass

import structlog

from pool_protocol.errors import BadRequest
from pool_protocol.wire import EvaluateRequest, GradedBy
from pool_server.grading.integrity import hidden_test_paths
from pool_server.grading.lists import TestLists
from pool_server.grading.script import END_MARKER, START_MARKER, Script, prepare_script
from pool_server.sandbox.patches import Patch, PatchRejected, tidy
from pool_server.settings import Settings
from pool_tasks import Task

log = structlog.get_logger()
_ANY_PATCH_PASSES = (
    "graded by the status of a script that ends in `git checkout`, which may pass any patch: "
    "send the test lists, or start the pool with --tasks"
)


@dataclass(frozen=True, slots=True)
class Assignment:
    script: Script
    lists: TestLists | None
    patch: Patch | None
    rejection: str
    """Why the patch cannot be tried at all."""
    hidden_paths: set[str]
    protect_tests: bool
    warnings: tuple[str, ...]

    @property
    def graded_by(self) -> GradedBy:
        if self.lists:
            return GradedBy.TESTS
        return GradedBy.TEST_EXIT_CODE if self.script.marked else GradedBy.EXIT_CODE


def assign(
    request: EvaluateRequest, instance_id: str, task: Task | None, settings: Settings
) -> Assignment:
    """Its work grows with the patch, so run it in a thread."""
    if task and task.refusal and not (request.eval_script and task.lacks_only_script):
        raise BadRequest(task.refusal)
    text = task.eval_script if task and request.eval_script is None else request.eval_script
    if not text or not text.strip():
        raise BadRequest("eval_script: is empty, and an empty script would pass any patch")
    script, lists = prepare_script(text), _lists(request, instance_id, task)

    warnings = []
    if not lists and not script.marked and script.ends_in_cleanup:
        warnings.append(_ANY_PATCH_PASSES)
        log.warning(_ANY_PATCH_PASSES)
    elif not lists and (script.marked or settings.tasks):
        missing = (
            f"{instance_id} is not in --tasks"
            if settings.tasks and instance_id and not task
            else ""
        )
        warnings.append(
            "graded by an exit status, which fails a right patch if any unrelated test fails: "
            + (missing or "send the test lists, or start the pool with --tasks")
        )
    patch, rejection, patch_text = None, "", request.patch or ""
    if patch_text.strip() or not request.allow_empty_patch:
        try:
            patch = tidy(patch_text)
            warnings += patch.warnings
        except PatchRejected as error:
            rejection = str(error)
    protect = settings.protect_tests if request.protect_tests is None else request.protect_tests
    if script.marked and (START_MARKER in patch_text or END_MARKER in patch_text):
        # Official scripts print the diff before the tests, where it could pass for their output.
        complaint = "the patch holds the markers that frame the test output"
        warnings.append(complaint)
        rejection = rejection or complaint * protect

    tests = [*lists.fail_to_pass, *lists.pass_to_pass] if lists else []
    hidden = hidden_test_paths([script.text, task.test_patch if task else ""], tests)
    return Assignment(script, lists, patch, rejection, hidden, protect, tuple(warnings))


def _lists(request: EvaluateRequest, instance_id: str, task: Task | None) -> TestLists | None:
    source = request if request.FAIL_TO_PASS or request.PASS_TO_PASS else task
    if source is None or not (source.FAIL_TO_PASS or source.PASS_TO_PASS):
        return None  # Any log would meet empty lists.
    return TestLists(
        fail_to_pass=source.FAIL_TO_PASS or [],
        pass_to_pass=source.PASS_TO_PASS or [],
        eval_type=request.eval_type or (task.eval_type if task else "pass_and_fail"),
        log_parser=request.log_parser or (task.log_parser if task else None),
        repo=request.repo or (task.repo if task else None),
        version=request.version or (task.version if task else ""),
        instance_id=instance_id,
    )
