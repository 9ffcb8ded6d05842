"""The messages of the `/openenv` environment, written once for both ends."""

from typing import Annotated, Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from pool_protocol.fields import Label, Seconds, Text, Wait
from pool_protocol.verifiers import Outcome
from pool_protocol.wire import Tags


class SweReset(Tags):
    """Chooses a task by one of `task_id`, `index` and `seed`. With none, any task will do."""

    task_id: Label | None = Field(
        None, validation_alias=AliasChoices("task_id", "task_name", "instance_id")
    )
    index: Annotated[int, Field(ge=0)] | None = None
    seed: Annotated[int, Field(ge=0)] | None = None
    episode_id: Label | None = None
    ttl: Seconds | None = None
    wait: Wait | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class SweAction(BaseModel):
    """Run `command` in the task's container, or `submit` the diff for grading."""

    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)

    command: Text | None = None
    """Run in a new bash, in the repository."""
    submit: bool | None = None
    """Grade the changes so far, and end the episode."""
    timeout: Seconds | None = None
    """Seconds that the command may take. Default: 180."""
    metadata: dict[str, Any] = {}
    """Ignored. OpenEnv's own actions send it."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.command if self.submit else self.command is None:
            raise ValueError('an action is either {"command": "..."} or {"submit": true}')
        return self


class SweObservation(BaseModel):
    """Fields that do not concern a step keep their defaults."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    task_id: str
    problem_statement: str = ""
    """After a reset."""
    repo: str = ""
    """After a reset."""
    output: str = ""
    """A command's stdout, then its stderr."""
    returncode: int | None = None
    """A command's exit status: -1 after a timeout."""
    timed_out: bool = False
    truncated: bool = False
    outcome: Outcome | None = None
    """After a submit."""


class SweState(BaseModel):
    episode_id: str | None = None
    step_count: int = 0
    task_id: str | None = None
    lease_id: str | None = None
    done: bool = False
    reward: float | None = None
    outcome: Outcome | None = None
    evaluation_id: str | None = None
