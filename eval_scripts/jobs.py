"""One evaluation to run, and what came of it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, model_validator

from pool_protocol.task import ContainerOptions
from pool_protocol.verifiers import Outcome
from pool_protocol.verifiers.script import reads_history
from pool_protocol.wire import Verdict
from pool_tasks import TaskSet


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class GradingOptions:
    """What can change a verdict, apart from the task and the patch. None is the default."""

    timeout: float | None = None
    protect_tests: bool | None = None
    confirm: bool | None = None
    official: bool | None = None
    cwd: str | None = None
    network: str | None = None
    memory: int | None = None
    cpus: float | None = None
    disk: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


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
    unguarded: Outcome | None = None
    """The outcome with `--official`, where a guard had a part in the verdict."""
    log: str | None = None
    """Relative to the output folder."""

    @property
    def changed_by_guards(self) -> bool:
        if self.verdict is None or not self.unguarded:
            return False
        return self.verdict.resolved != (self.unguarded is Outcome.RESOLVED)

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
    """A digest of the request. A stored result has that of the pool's defaults before it."""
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
class BatchPlan:
    """Builds each job's request from disk when it is needed, so that none is held."""

    tasks: TaskSet
    options: GradingOptions
    patch: Callable[[str, str], str]
    """The patch for an instance id and a trial."""
    tries_the_tasks: bool = False
    """Then a broken task must give its verdicts, and not be refused."""

    def job(self, instance_id: str, trial: str) -> Job:
        task, patch = self.tasks[instance_id], self.patch(instance_id, trial)
        # Without defaults, so that a field added later leaves old results good.
        graded = task.model_dump(
            mode="json", include={"environment", "verifier"}, exclude_defaults=True
        )
        return Job(instance_id, trial, digest([graded, patch, self.options.given]), task.image)

    def request(self, instance_id: str, trial: str) -> dict[str, Any]:
        """It carries the whole task, so the pool needs no --tasks of its own."""
        whole = {"task": self.tasks[instance_id], "patch": self.patch(instance_id, trial)}
        return whole | {"allow_empty_patch": self.tries_the_tasks} | self.options.given

    def container(self, instance_id: str) -> dict[str, Any]:
        """What a warm container must share with the evaluation that is to use it."""
        task = self.tasks[instance_id]
        wanted = dict(task.environment) | self.options.given
        needs_history = wanted["hide_future"] is None and reads_history(task.verifier.eval_script)
        if self.options.official or needs_history:
            wanted["hide_future"] = False
        return {name: wanted[name] for name in ContainerOptions.model_fields}

    def wants_it_unguarded(self, verdict: Verdict) -> bool:
        """Whether the report must find out if a guard changed this verdict."""
        if self.tries_the_tasks or self.options.official:
            return False
        overruled = verdict.error and verdict.outcome not in (Outcome.TIMEOUT, Outcome.CRASHED)
        return bool(overruled) or any(w.startswith("protect_tests") for w in verdict.warnings)


def verdicts(results: Iterable[Result | None]) -> list[Verdict]:
    return [result.verdict for result in results if result and result.verdict is not None]
