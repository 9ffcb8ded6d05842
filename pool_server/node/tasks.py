"""The edge: from a request, with swe-rl's flat fields, to the task that it means."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pool_protocol import wire
from pool_protocol.errors import BadRequest
from pool_protocol.fields import canonical
from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import AnyVerifier, TestLists, choose_verifier
from pool_protocol.verifiers.exit_code import ExitCode, TestExitCode
from pool_protocol.verifiers.script import reads_history
from pool_server.pool.terms import Terms
from pool_tasks import TaskSet

_PREPARATION = ("prepare", "prepare_grading", "hide_future_first")
_LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
_FLAT_FIELDS = {*_LISTS, "eval_script", "log_parser", "repo", "version", "eval_type"}


class Tasks:
    def __init__(self, known: TaskSet | None, allow_builds: bool) -> None:
        self._known, self._allow_builds = known, allow_builds
        self.ids: Sequence[str] = known.ids if known else ()

    async def find(self, instance_id: str) -> Task | None:
        if self._known is None or instance_id not in self._known:
            return None
        return await asyncio.to_thread(self._known.get, instance_id)

    async def environment(self, request: wire.ContainerRequest) -> Environment:
        """The request's own fields, over those of the task that it names."""
        instance_id = wire.task_id(request.instance_id or "")
        task = await self._named(request.task, instance_id)
        if task and task.verifier.takes == "state" and task.refusal:  # Its container is not right.
            raise BadRequest(task.refusal)
        environment = _environment(task, instance_id, request.own_image).updated(request)
        if request.build and self._allow_builds:
            return environment.model_copy(update={"build": request.build})
        return environment

    async def _named(self, sent: Task | None, instance_id: str) -> Task | None:
        """A build escapes the network's filter, so only the operator can let a caller's run."""
        if not sent:
            return await self.find(instance_id)
        if sent.environment.build and not self._allow_builds:
            known = await self.find(sent.instance_id)
            build = known.environment.build if known and known.image == sent.image else None
            environment = sent.environment.model_copy(update={"build": build})
            return sent.model_copy(update={"environment": environment})
        return sent

    async def to_grade(self, request: wire.EvaluateRequest, leased: Terms | None) -> Task:
        """The request's fields count first, then the lease's, then the task's."""
        instance_id = wire.task_id(request.instance_id or (leased.instance_id if leased else ""))
        task, image = await self._named(request.task, instance_id), request.image
        # A patch that passes on another task's image says nothing about this task.
        if leased and not image and (not task or _same_name(task.image, leased.image)):
            image = leased.graded_in.image
        environment = _environment(task, instance_id, image)
        if leased:
            # Tasks share an image, so the lease may have been prepared for another.
            prepares = environment.prepare or environment.prepare_grading
            tasks_own = dict.fromkeys(_PREPARATION if prepares else ())
            environment = environment.updated(
                leased.graded_in.model_copy(update={"env": leased.env, **tasks_own})
            )
        verifier = _verifier(request, task, instance_id)
        if environment.hide_future is None and reads_history(verifier.eval_script):
            environment = environment.model_copy(update={"hide_future": False})
        if request.official:
            environment = environment.model_copy(update={"hide_future": False})
            verifier = verifier.model_copy(update={"official": True})
        if request.network:  # It holds for the tests too.
            environment = environment.model_copy(update={"grading_network": None})
        parts: dict[str, Any] = {"environment": environment.updated(request), "verifier": verifier}
        whole = task.model_copy(update=parts) if task else Task(instance_id=instance_id, **parts)
        if whole.refusal:
            unknown = f"unknown task {instance_id}: " if instance_id and not task else ""
            raise BadRequest(unknown + whole.refusal)
        return whole


def require_prepared(leased: Terms, task: Task) -> None:
    """Work on any other tree says nothing about the task."""
    if (leased.graded_in.prepare or "") != (task.environment.prepare or ""):
        raise BadRequest(
            f"lease_id: the lease was not prepared for {task.instance_id or 'this task'}. Lease "
            "by instance_id from a pool with --tasks, or with task="
        )


def _environment(task: Task | None, instance_id: str, image: str | None) -> Environment:
    if task:
        return task.environment.model_copy(update={"image": image or task.image})
    if image:
        return Environment(image=image)
    unknown = f"unknown task {instance_id}. " if instance_id else ""
    raise BadRequest(f"image: {unknown}Give an image, or an instance_id from the pool's --tasks")


def _same_name(image: str, other: str) -> bool:
    """A mirror changes an image's registry and owner, but not its name or its tag."""
    return canonical(image).rpartition("/")[2] == canonical(other).rpartition("/")[2]


def _verifier(request: wire.EvaluateRequest, task: Task | None, instance_id: str) -> AnyVerifier:
    # A worker sends what its row has, which for many families is an empty script.
    given = {name: value for name in _FLAT_FIELDS if (value := getattr(request, name))}
    limit = request.model_dump(include={"timeout"}, exclude_unset=True)
    known = {"repo": task.repo, **dict(task.verifier)} if task else {}
    changed = sorted(name for name, value in given.items() if value != known.get(name))
    if task and not changed:
        return task.verifier.model_copy(update=limit)
    if task and not isinstance(task.verifier, TestLists | TestExitCode | ExitCode):
        raise BadRequest(f"{changed[0]}: leave it out, since the task has a verifier of its own")
    if "eval_script" in changed:  # How the task's script runs says nothing of another.
        known |= {"as_root": None, "login": None}
    fields = {"instance_id": instance_id} | known | given | limit
    if not all(map(given.get, _LISTS)):  # Partial lists add to the task's, and replace nothing.
        for name in _LISTS:
            fields[name] = list(dict.fromkeys([*known.get(name, ()), *given.get(name, ())]))
    verifier = choose_verifier(**fields)
    asks_for_lists = request.log_parser or request.eval_type == "fail_only"
    if asks_for_lists and not verifier.parser:
        raise BadRequest("FAIL_TO_PASS: is missing, so log_parser and eval_type would do nothing")
    return verifier
