"""The requests and replies of the protocol, written once for both ends."""

from typing import Annotated, Any, ClassVar, Literal, NoReturn, Self

from pydantic import BaseModel, Field, model_validator

from pool_protocol.fields import (
    MAX_GROUP,
    MAX_OUTPUT,
    Command,
    Count,
    ImageName,
    Label,
    Labels,
    LeaseId,
    PathName,
    Request,
    Seconds,
    ShellName,
    TestNames,
    Text,
    UserName,
    Variables,
    Wait,
)
from pool_protocol.network import AllowList
from pool_protocol.task import Build, ContainerOptions, Task
from pool_protocol.verifiers import GradedBy, ListResults, Outcome

MAX_SURVEYED_KEYS = 4096
_EVALUATION_SUFFIX = "__eval"


def task_id(instance_id: str) -> str:
    """The task that a lease's `instance_id` names."""
    return instance_id.removesuffix(_EVALUATION_SUFFIX)


class Tags(Request):
    """The caller's own names, to find episodes by. None changes a container or a verdict."""

    run: Label | None = None
    """Names a training run, to follow it and to close its leases."""
    group: Label | None = None
    """Names the rollouts that are compared. Left out, `/allocate_group` makes one up."""
    labels: Labels | None = None
    """Up to 16 names of your own, each with a text or a number."""

    @property
    def tags(self) -> dict[str, Any]:
        return {"run": self.run, "group": self.group, "labels": self.labels}


class ContainerRequest(Tags, ContainerOptions):
    instance_id: Label | None = None
    """A task of `--tasks` supplies what the request leaves out."""
    wait: Wait | None = None
    """The most seconds to queue for a slot. Left out, it is `--queue-wait`."""
    image: ImageName | None = None
    """Left out, it is the task's."""
    build: Build | None = None
    """A Dockerfile with its folder, in place of `image`. The pool needs `--allow-builds`."""
    task: Task | None = None
    """The whole task, for a pool that does not have it in `--tasks`."""
    for_evaluation: bool = False
    """It goes first in the queue, and gets `--eval-network`. So does an id ending in `__eval`."""

    @model_validator(mode="after")
    def _has_one_image(self) -> Self:
        if self.build and self.image:
            raise ValueError("give image or build, not both")
        return self

    @property
    def own_image(self) -> str | None:
        """The image that it names or builds, as against that of its task."""
        return self.build.image if self.build else self.image

    @property
    def task_id(self) -> str:
        return task_id(self.instance_id or (self.task.instance_id if self.task else ""))

    @property
    def is_evaluation(self) -> bool:
        return self.for_evaluation or (self.instance_id or "").endswith(_EVALUATION_SUFFIX)


class AllocateRequest(ContainerRequest):
    ttl: Seconds | None = None
    """Seconds without a call until the lease expires. Left out, it is `--lease-ttl`."""
    kept_alive: bool = False
    """The caller sends heartbeats on a timer, so the default `ttl` is at most two minutes."""
    lifetime: Seconds | None = None
    """Seconds from the grant after which the lease expires, even while it is in use."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Runs the image's own server, and gives a `url` that reaches this port."""


class AllocateGroupRequest(AllocateRequest):
    count: Count


class PrewarmRequest(ContainerRequest):
    count: Annotated[int, Field(ge=0, le=MAX_GROUP)] = 1
    """With 0, the image is only pulled."""


class LeaseRequest(Request):
    lease_id: LeaseId


class TermsRequest(LeaseRequest):
    lifetime: Wait | None = None
    """Moves the lease's end to this many seconds from now."""


class ForkRequest(LeaseRequest):
    count: Count = 1
    wait: Wait | None = None
    """The most seconds to queue for a slot. Left out, it is `--queue-wait`."""
    group: Label | None = None
    """Left out, it is the lease's, or else one for all the forks of this lease."""
    labels: Labels | None = None
    """They are added to the lease's."""


class NarrowRequest(LeaseRequest):
    allow: AllowList
    """The new list. Each entry must lie within one that the lease has."""
    network: Label | None = None
    """`none` takes `public` away too."""
    for_now: bool = False
    """The lease keeps its right to what it had, and the next call may ask for that again."""


class CloseRequest(Request):
    lease_id: LeaseId | None = None
    run: Label | None = None
    """Close every lease with this label."""
    key: Label | None = None
    """Close what was granted under this Idempotency-Key, for a caller that never saw the reply."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if sum(bool(name) for name in (self.lease_id, self.run, self.key)) != 1:
            raise ValueError("give lease_id, or else one of run and key")
        return self


class ExecRequest(LeaseRequest):
    command: Command
    """Text runs in a login bash. A list is a program and its arguments, with no profile."""
    cwd: PathName | None = None
    """Left out, it is the lease's."""
    timeout: Seconds = 180
    """Seconds until all that the command started is killed."""
    env: Variables | None = None
    """They are added to the lease's."""
    stdin: str | None = None
    """`PUT /exec` takes bytes."""
    user: UserName | None = None
    """A name, a number or `name:group`. Left out, it is the image's user."""
    streams: Literal["ordered", "merged", "separate"] = "ordered"
    """`ordered` is stdout, then stderr. `merged` is the true order. `separate` also gives each."""
    max_output: Annotated[int, Field(ge=2, le=MAX_OUTPUT)] | None = None
    """The bytes to keep of both streams together, in place of `--max-output`."""
    shell: ShellName | None = None
    """A name of the caller's choice. Commands under one name keep their folder and variables."""


class DiffRequest(LeaseRequest):
    cwd: PathName | None = None


class FileRequest(LeaseRequest):
    path: PathName
    user: UserName | None = None


class WriteFileRequest(FileRequest):
    mode: Annotated[str, Field(pattern=r"^[0-7]{1,4}$")] | None = None
    """In octal, as for chmod."""


class EvaluateRequest(Tags, ContainerOptions):
    """Names a task, and may restate parts of it in swe-rl's flat fields."""

    instance_id: Label | None = None
    """A task of `--tasks` supplies what the request leaves out. Left out, it is the lease's."""
    wait: Wait | None = None
    """The most seconds to queue for a slot. Left out, it is `--queue-wait`."""
    lease_id: LeaseId | None = None
    """The lease whose image and options the grading container gets."""
    image: ImageName | None = None
    """For a patch with no lease."""
    patch: str | None = None
    """A unified diff. Left out, with `lease_id` and `release`, it is the lease's own diff."""
    eval_script: Text | None = None
    """It runs under bash, from a file, with no input."""
    timeout: Seconds = 1800
    """Seconds for the script, from its start. Left out, it is the task's."""
    FAIL_TO_PASS: TestNames | None = None
    """The tests that the patch must mend, as a list or as JSON text."""
    PASS_TO_PASS: TestNames | None = None
    """The tests that it must not break."""
    log_parser: Label | None = None
    """One of swebench's. Without it `repo` chooses, then `instance_id`, and last it is pytest's."""
    repo: Label | None = None
    """Chooses the parser where `log_parser` is not given."""
    version: Label | None = None
    """The repository's, as in the task's row. A few parsers need it."""
    eval_type: Literal["pass_and_fail", "fail_only"] | None = None
    protect_tests: bool | None = None
    """Leaves out the patch's changes to the tests. It is on by default."""
    confirm: bool | None = None
    """Runs a patch that passed once more, to catch a forgery. It is on by default."""
    official: bool = False
    """Give the official harness's verdict: each guard is off unless the request turns it on."""
    allow_empty_patch: bool = False
    """Grades an empty patch too, and skips the control runs."""
    release: bool = False
    """Grade in the lease's slot, and end the lease."""
    task: Task | None = None
    """The whole task, for a pool that does not have it in `--tasks`."""

    @property
    def task_id(self) -> str:
        return task_id(self.instance_id or (self.task.instance_id if self.task else ""))

    @property
    def takes_the_diff(self) -> bool:
        return "patch" not in self.model_fields_set

    @model_validator(mode="after")
    def _has_something_to_grade(self) -> Self:
        if self.takes_the_diff and not (self.lease_id and self.release):
            raise ValueError("give patch, or else lease_id and release")
        return self


class EvaluationRequest(Request):
    evaluation_id: Label


class SurveyRequest(Request):
    keys: list[Label] = Field([], max_length=MAX_SURVEYED_KEYS)
    """Idempotency-Keys that are about to be sent to some pool."""


class Reply(BaseModel):
    ok: bool = True


class AllocateReply(Reply):
    lease_id: str
    container_id: str
    node_url: str
    ttl: float
    url: str | None = None
    """Reaches the `port`, for a lease that asked for one."""
    network: str | None = None
    """The one that the lease got."""


class LeaseTerms(Reply):
    image: str
    cwd: str
    network: str
    allow: list[str]
    memory: int
    cpus: float
    disk: int
    labels: dict[str, str]
    granted_at: float
    ends_at: float | None = None
    """When its `lifetime` is over. Both times are seconds since the epoch."""


class GroupReply(Reply):
    leases: list[AllocateReply]


class PrewarmReply(Reply):
    ready: int
    """Fewer than asked for where leases hold the other slots."""


class CloseReply(Reply):
    closed: int = 0


class _Outcome(Reply):
    """The reply to a call that worked, about something that may have failed."""

    ok: bool = Field(True, repr=False)
    _ask_instead: ClassVar[str]

    def __bool__(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"this {name} is neither true nor false: test its {self._ask_instead}")


class ExecResult(_Outcome):
    _ask_instead = "returncode"
    returncode: int
    """-1 after a timeout, and 126 in a container that its commands broke."""
    output: str
    stdout: str | None = None
    """This and `stderr` come only with `streams` set to `separate`."""
    stderr: str | None = None
    timed_out: bool = False
    truncated: bool = False
    """The output passed its limit, so only its head and tail are here."""
    oom_killed: bool = False
    """A process in the container was killed for memory since the last command ended."""
    out_of_disk: bool = False
    """The lease has reached its `disk`. Its container is gone, and `submit` gives `forfeited`."""
    duration: float = 0.0
    """In seconds."""


class DiffResult(Reply):
    patch: str
    returncode: int = 0
    error: str = ""
    """swe-rl's protocol has these two. A diff that fails is an error of the call instead."""


class Verdict(_Outcome):
    _ask_instead = "resolved or reward"
    resolved: bool
    reward: float = Field(default_factory=lambda fields: float(fields.get("resolved", 0)))
    """1.0 or 0.0, unless the task's verifier gives another number."""
    outcome: Outcome
    graded_by: GradedBy
    """The evidence that decided."""
    returncode: int
    """The test command's status where the script marks it, else the script's; -1 for none."""
    output: str = ""
    """The tail of the test run. `GET /evaluations/{evaluation_id}/log` has the whole log."""
    error: str = ""
    """Why the patch was not resolved."""
    tests: ListResults | None = None
    """Each list's successes and failures."""
    missing_tests: dict[str, str] = {}
    """The failures in `tests` that the log does not show, each with its nearest name there."""
    warnings: list[str] = []
    """They name what was left out of the patch, among other things."""
    guards: list[str] = []
    """The guards against cheating that held."""
    image_id: str = ""
    """Of the task's image, where the runtime shows it."""
    evaluation_id: str
    duration: float = 0.0
    """In seconds."""


# In JSON, `ok` says that the call worked. To a reader of Python it says that the work succeeded.
setattr(ExecResult, "ok", property(lambda result: result.returncode == 0))  # noqa: B010
setattr(Verdict, "ok", property(lambda verdict: verdict.resolved))  # noqa: B010


class NodeStatus(BaseModel):
    url: str
    active_containers: int
    max_containers: int
    healthy: bool
    error: str | None = None
    """Why it is not healthy."""
    draining: bool = False
    leases: int = 0
    waiting: int = 0
    warm: int = 0


class PoolStatus(BaseModel):
    total_leases: int
    waiting: int
    warm: int
    nodes: list[NodeStatus]


class StatusReply(Reply):
    pool: PoolStatus

    @classmethod
    def of(cls, nodes: list[NodeStatus], also_waiting: int = 0) -> Self:
        return cls(
            pool=PoolStatus(
                total_leases=sum(node.leases for node in nodes),
                waiting=sum(node.waiting for node in nodes) + also_waiting,
                warm=sum(node.warm for node in nodes),
                nodes=nodes,
            )
        )


class HealthReply(Reply):
    service: Literal["swe-pool"] = "swe-pool"
    version: str


class DrainRequest(Request):
    draining: bool = True
    """While a pool drains, its leases go on, and only evaluations get new ones."""
    node: str | None = None
    """A node's `url` in `/status`. Left out, it means every node."""


class ImagesReply(Reply):
    images: list[str]
    count: int
    ids: dict[str, list[str]] = {}
    """By name, where the runtime shows them. A gateway's nodes may each have another."""


class DefaultsReply(Reply):
    defaults: list[dict[str, Any]]
    """The settings that can change a verdict: each different set among the nodes."""


class Survey(Reply):
    node: NodeStatus
    fault: str | None = None
    """Why the node is not healthy."""
    room: int
    """Slots that a request would get without queueing, counting those that warm containers hold."""
    granted: int
    """Leases that a caller holds. Those that last for one evaluation are left out."""
    known: list[str]
    """Those of `keys` under which a call is running here, or has succeeded."""
