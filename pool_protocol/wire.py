"""The requests and replies of the protocol, written once for both ends."""

import json
import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

DEFAULT_CWD = "/testbed"
EVALUATION_SUFFIX = "__eval"
"""An `instance_id` with this ending marks an evaluation's lease."""
MAX_SECONDS = 7 * 24 * 3600
MAX_GROUP = 1024

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*([kmgt]?)i?b?", re.IGNORECASE)
_IMAGE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*(?:[/:@][A-Za-z0-9][A-Za-z0-9._-]*)*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_size(value: Any) -> Any:
    """Read "512m" or "4GiB" as bytes. As in Docker, every unit is a power of 1024."""
    if not isinstance(value, str):
        return value
    if not (match := _SIZE.fullmatch(value.strip())):
        raise ValueError("must be a number of bytes, or a size such as 512m or 4g")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2].lower() or " "))


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character, which a shell cannot be given")
    return text


def _image_name(name: str) -> str:
    if not _IMAGE.fullmatch(name):
        raise ValueError(f"{name!r} is not an image name such as registry/name:tag")
    return name


def _variable_name(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError(f"{name!r} is not a name that a shell variable can have")
    return name


def _number_as_text(value: Any) -> Any:
    # Agent configurations are YAML, where `TQDM_DISABLE: 1` is a number.
    return str(value) if type(value) in (int, float) else value


def _list_from_json(value: Any) -> Any:
    # Datasets hold test lists as JSON strings.
    try:
        return json.loads(value) if isinstance(value, str) else value
    except RecursionError:
        raise ValueError("must be a list of test names") from None


Text = Annotated[str, AfterValidator(_without_nul)]
Label = Annotated[str, Field(max_length=256), AfterValidator(_without_nul)]
PathName = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]
ImageName = Annotated[str, Field(max_length=512), AfterValidator(_image_name)]
LeaseId = Annotated[str, Field(min_length=1, max_length=256)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
Wait = Annotated[float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=int | str), Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=MAX_GROUP)]
TestNames = Annotated[list[str], BeforeValidator(_list_from_json)]
Environment = dict[
    Annotated[str, AfterValidator(_variable_name)],
    Annotated[Text, BeforeValidator(_number_as_text)],
]


class Request(BaseModel):
    """Unknown fields are ignored, and a field left out takes the pool's default."""

    model_config = ConfigDict(strict=True, frozen=True)


class ContainerRequest(Request):
    """What decides the kind of container that a call gets."""

    cwd: PathName | None = None
    env: Environment | None = None
    network: Label | None = None
    memory: Size | None = None
    cpus: Annotated[float, Field(ge=0.01, allow_inf_nan=False)] | None = None
    setup: Text | None = None
    hide_future: bool | None = None
    instance_id: Label | None = None
    run: Label | None = None
    wait: Wait | None = None


class AllocateRequest(ContainerRequest):
    image: ImageName
    ttl: Seconds | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None


class AllocateGroupRequest(AllocateRequest):
    count: Count


class PrewarmRequest(ContainerRequest):
    image: ImageName
    count: Annotated[int, Field(ge=0, le=MAX_GROUP)] = 1
    """With 0, the image is only pulled."""


class LeaseRequest(Request):
    lease_id: LeaseId


class ForkRequest(LeaseRequest):
    count: Count = 1
    wait: Wait | None = None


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
    command: Text
    cwd: PathName | None = None
    timeout: Seconds = 180
    env: Environment | None = None
    stdin: str | None = None
    user: Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}(:\w[\w.-]{0,63})?$")] | None = None
    streams: Literal["ordered", "merged", "separate"] = "ordered"
    """`ordered` is stdout, then stderr. `merged` is the order in which they were written."""


class DiffRequest(LeaseRequest):
    cwd: PathName | None = None


class FileRequest(LeaseRequest):
    path: PathName


class EvaluateRequest(ContainerRequest):
    lease_id: LeaseId | None = None
    image: ImageName | None = None
    patch: str | None
    eval_script: Text | None = None
    """May be left out for a task that the pool has in `--tasks`."""
    timeout: Seconds = 1800
    FAIL_TO_PASS: TestNames | None = None
    PASS_TO_PASS: TestNames | None = None
    log_parser: Label | None = None
    repo: Label | None = None
    """Chooses the parser where `log_parser` is not given."""
    version: Label | None = None
    """The repository's, as in the task's row. A few parsers need it."""
    eval_type: Literal["pass_and_fail", "fail_only"] | None = None
    protect_tests: bool | None = None
    allow_empty_patch: bool = False
    release: bool = False
    """Grade in a new container that takes over the lease's slot, and end the lease."""


class Reply(BaseModel):
    ok: bool = True


class AllocateReply(Reply):
    lease_id: str
    container_id: str
    node_url: str
    ttl: float
    url: str | None = None


class GroupReply(Reply):
    leases: list[AllocateReply]


class PrewarmReply(Reply):
    ready: int
    """Fewer than asked for where leases hold the other slots."""


class CloseReply(Reply):
    closed: int = 0


class ExecResult(Reply):
    returncode: int
    output: str
    stdout: str | None = None
    stderr: str | None = None
    timed_out: bool = False
    truncated: bool = False
    oom_killed: bool = False
    duration: float = 0.0


class DiffResult(Reply):
    patch: str
    returncode: int = 0
    error: str = ""


class Outcome(StrEnum):
    RESOLVED = "resolved"
    TESTS_FAILED = "tests_failed"
    NO_RESULTS = "no_results"
    PATCH_REJECTED = "patch_rejected"
    TIMEOUT = "timeout"
    CRASHED = "crashed"


class GradedBy(StrEnum):
    TESTS = "tests"
    TEST_EXIT_CODE = "test_exit_code"
    EXIT_CODE = "exit_code"


class ListResult(BaseModel):
    """How the tests of one list did, under the official report's keys."""

    success: list[str]
    failure: list[str]


class ListResults(BaseModel):
    FAIL_TO_PASS: ListResult
    PASS_TO_PASS: ListResult


class Verdict(Reply):
    resolved: bool
    outcome: Outcome
    graded_by: GradedBy
    returncode: int
    """The test command's status where the script marks it, else the script's; -1 for none."""
    output: str = ""
    """The tail of the test run. `GET /evaluations/{evaluation_id}/log` has the whole log."""
    error: str = ""
    tests: ListResults | None = None
    warnings: list[str] = []
    evaluation_id: str
    duration: float = 0.0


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


class HealthReply(Reply):
    service: Literal["swe-pool"] = "swe-pool"
    version: str


class DrainRequest(Request):
    draining: bool = True
    """While a pool drains, its leases go on, and only evaluations get new ones."""


class ImagesReply(Reply):
    images: list[str]
    count: int
