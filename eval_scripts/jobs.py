"""One evaluation to run, and what came of it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, model_validator

from pool_protocol.wire import Verdict
from pool_tasks import Task, TaskSet


@dataclass(frozen=True, kw_only=True)
class GradingOptions:
    """What can change a verdict, apart from the task and the patch. None is the pool's default."""

    timeout: float = 1800
    protect_tests: bool | None = None
    cwd: str | None = None
    network: str | None = None
    memory: int | None = None
    cpus: float | None = None

    @property
    def container(self) -> dict[str, Any]:
        """The fields that a warm container must share with the evaluation that is to use it."""
        return {"cwd": self.cwd, "network": self.network, "memory": self.memory, "cpus": self.cpus}


class Failure(BaseModel):
    """Why there is no verdict. It says nothing about the patch."""

    code: str
    message: str


class Result(BaseModel):
    instance_id: str
    trial: str
    fingerprint: str
    verdict: Verdict | None = None
    failure: Failure | None = None
    log: str | None = None
    """Relative to the output folder."""

    @model_validator(mode="after")
    def _has_one_ending(self) -> Self:
        if (self.verdict is None) == (self.failure is None):
            raise ValueError("a result has either a verdict or a failure")
        return self


class Job(NamedTuple):
    instance_id: str
    trial: str
    """Tells apart the evaluations of one task."""
    fingerprint: str
    """A digest of the request. A stored result is reused only while it is the same."""
    image: str

    def result(self, verdict: Verdict | None = None, failure: Failure | None = None) -> Result:
        return Result(
            instance_id=self.instance_id,
            trial=self.trial,
            fingerprint=self.fingerprint,
            verdict=verdict,
            failure=failure,
        )


@dataclass(frozen=True)
class Plan:
    """Builds each job's request from disk when it is needed, so that none is held."""

    tasks: TaskSet
    options: GradingOptions
    patch: Callable[[str, str], str]
    """The patch for an instance id and a trial."""

    def job(self, instance_id: str, trial: str) -> Job:
        request = self.request(instance_id, trial)
        # Without the unset fields, so that an option added later leaves old results good.
        given = {name: value for name, value in request.items() if value is not None}
        digest = hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()
        return Job(instance_id, trial, digest[:32], request["image"])

    def request(self, instance_id: str, trial: str) -> dict[str, Any]:
        patch = self.patch(instance_id, trial)
        return {
            **task_fields(self.tasks[instance_id]),
            **self.options.container,
            "patch": patch,
            "allow_empty_patch": not patch,
            "timeout": float(self.options.timeout),
            "protect_tests": self.options.protect_tests,
        }


def task_fields(task: Task) -> dict[str, Any]:
    """All that /evaluate needs of a task, so that the pool needs no --tasks of its own."""
    fields: dict[str, Any] = {"image": task.image, "eval_script": task.eval_script}
    if task.lists_tests:
        fields |= {
            "FAIL_TO_PASS": task.FAIL_TO_PASS,
            "PASS_TO_PASS": task.PASS_TO_PASS,
            "log_parser": task.log_parser,
            "repo": task.repo or None,
            "eval_type": task.eval_type,
        }
    return fields
