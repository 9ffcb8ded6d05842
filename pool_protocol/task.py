"""A task: a statement, the environment to solve it in, and the verifier that grades the work."""

import hashlib
from copy import copy
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from pool_protocol.fields import (
    ImageName,
    Label,
    Packed,
    PathName,
    Request,
    Seconds,
    Size,
    Text,
    UserName,
    Variables,
)
from pool_protocol.network import AllowList
from pool_protocol.verifiers import AnyVerifier

BUILT = "localhost/swe-pool-built:"
"""How the name of an image begins that was built from a task's Dockerfile."""
IMAGES_FOLDER = "."
"""As `cwd`, the image's own working folder."""
SOLUTION = "/solution"
"""An empty folder for a script that stands in for the agent."""


class Build(Request):
    context: Packed = Field(repr=False)
    """It has a Dockerfile at its top."""
    timeout: Seconds = 600

    @property
    def image(self) -> str:
        """The same content always has the same name. It may take a moment."""
        return BUILT + hashlib.sha256(self.context.encode()).hexdigest()[:40]


class ContainerOptions(Request):
    """How a container is made from its image. A field that is None takes the pool's default."""

    cwd: PathName | None = None
    """The repository, where commands and relative paths start: `/testbed`. `.` is the WORKDIR."""
    env: Variables | None = None
    """Variables for every command and script."""
    network: Label | None = None
    """`none`, `public` or `bridge`. Left out, it is `--network` or `--eval-network`."""
    allow: AllowList | None = None
    """Hosts or ranges, each with an optional port, to reach besides `none` or `public`."""
    time_limit: Seconds | None = None
    """Seconds from a lease's start after which it runs no command, and can only be graded."""
    memory: Size | None = None
    """The limit, in bytes or as in `4g`, up to `--max-memory`."""
    cpus: Annotated[float, Field(ge=0.01, allow_inf_nan=False)] | None = None
    """The limit in cores, up to `--max-cpus`."""
    disk: Size | None = None
    """What the container may write, up to `--max-disk`. One that reaches it is removed."""
    setup: Text | None = None
    """A script that runs once on the image. Its result is kept as a layer."""
    hide_future: bool | None = None
    """Removes later git history. It is on by default."""
    prepare: Text | None = None
    """Runs in each container once it is taken, and makes no layer. It must always give one tree."""
    prepare_grading: Text | None = None
    """Runs in its place in a container that grades, before the patch is applied."""
    hide_future_first: bool | None = None
    """Neither script needs later history, so that is hidden once, and not in each container."""


class Environment(ContainerOptions):
    image: ImageName
    build: Build | None = None
    """Makes `image`, which must then be the name that it gives."""
    user: UserName | None = None
    """Who a lease's commands run as, in place of the image's user."""
    grading_network: Literal["none", "public"] | None = None
    """What the agent's container is moved to, for a verifier that takes its state."""

    def updated(self, options: ContainerOptions) -> Self:
        """With each option that `options` sets. Variables are added to those here."""
        given = {name: getattr(options, name) for name in ContainerOptions.model_fields}
        given["env"] = (self.env or {}) | (options.env or {}) or None
        return self.model_copy(update={k: v for k, v in given.items() if v is not None})


def _of_the_verifier(name: str, default: Any = None) -> Any:
    return property(lambda task: getattr(task.verifier, name, None) or copy(default))


class Task(Request):
    instance_id: Label = ""
    problem_statement: str = Field("", repr=False)
    repo: Label = ""
    patch: str = Field("", repr=False)
    """The gold patch."""
    environment: Environment
    verifier: AnyVerifier = Field(repr=False)
    obstacle: str | None = None
    """Why no verifier that a caller sends could grade it."""
    advice: str = ""
    """Where to find the same task with a whole verifier."""

    @property
    def refusal(self) -> str | None:
        """Why this task cannot be graded. Its image can still be leased."""
        flaw = self.verifier.flaw
        reason = self.obstacle or (flaw and ". ".join(filter(None, (flaw, self.advice))))
        return f"{self.instance_id or 'the task'} cannot be graded: {reason}" if reason else None

    @property
    def image(self) -> str:
        return self.environment.image

    @property
    def lists_tests(self) -> bool:
        return self.verifier.kind == "tests"

    # A task also reads as its row does.
    eval_script: ClassVar[Any] = _of_the_verifier("eval_script")
    test_patch: ClassVar[Any] = _of_the_verifier("test_patch", "")
    FAIL_TO_PASS: ClassVar[Any] = _of_the_verifier("FAIL_TO_PASS", [])
    PASS_TO_PASS: ClassVar[Any] = _of_the_verifier("PASS_TO_PASS", [])
    log_parser: ClassVar[Any] = _of_the_verifier("log_parser")
    version: ClassVar[Any] = _of_the_verifier("version", "")
    eval_type: ClassVar[Any] = _of_the_verifier("eval_type", "pass_and_fail")
