"""The requests and replies for live processes, shells and cancelling."""

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from pool_protocol.fields import Command, Label, PathName, Seconds, ShellName, UserName, Variables
from pool_protocol.wire import LeaseRequest, Reply

MAX_WRITE = 256 << 10
POLL_SECONDS = 20
"""The longest that a read or a write waits. Proxies cut off calls that stay silent for longer."""
# In the order of their numbers on Linux, whatever system the client runs on.
_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
).split()


def _signal_name(value: Any) -> str:
    if type(value) is int and 1 <= value <= len(_SIGNALS):
        return _SIGNALS[value - 1]
    if isinstance(value, str) and (name := value.upper().removeprefix("SIG")) in _SIGNALS:
        return name
    raise ValueError("must be a signal's name or number, such as TERM, SIGINT or 9")


def _from_base64(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


Data = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
Cells = Annotated[int, Field(ge=1, le=9999)]


class CancelRequest(LeaseRequest):
    key: Label
    """The Idempotency-Key of the command's call, which then gives `returncode` 137."""


class CloseShellRequest(LeaseRequest):
    shell: ShellName
    user: UserName | None = None


class StartRequest(LeaseRequest):
    command: Command
    cwd: PathName | None = None
    env: Variables | None = None
    user: UserName | None = None
    timeout: Seconds | None = None
    """Left out, only the lease bounds it."""
    stdin: bool = True
    """With false, its input is at an end from the start."""
    tty: bool = False
    columns: Cells = 80
    rows: Cells = 24
    tag: Label = ""
    """The caller's own text, to find the process by in a listing."""


class ProcessRequest(LeaseRequest):
    process_id: Label


class ReadRequest(ProcessRequest):
    offset: Annotated[int, Field(ge=0)] | None = None
    """Counts the bytes of both streams. Left out, the reply has no output."""
    wait: Annotated[float, Field(ge=0, le=POLL_SECONDS)] = 0
    """Seconds to wait for output at `offset`, or for the process to end."""


class WriteRequest(ProcessRequest):
    data: Annotated[Data, Field(max_length=MAX_WRITE)] = b""
    close: bool = False
    """End the process's input after `data`."""


class SignalRequest(ProcessRequest):
    signal: Annotated[str, BeforeValidator(_signal_name, json_schema_input_type=str | int)]
    """KILL reaches all that the process started. Any other reaches its process group."""


class ResizeRequest(ProcessRequest):
    columns: Cells
    rows: Cells


class ProcessInfo(BaseModel):
    id: str
    pid: int
    """In the container."""
    command: str | list[str]
    """Up to its first 16,384 characters."""
    cwd: str
    user: str | None = None
    tty: bool
    tag: str
    started_at: float
    running: bool = True
    returncode: int | None = None
    """128 + N after signal N, and -1 after its timeout."""
    timed_out: bool = False
    oom_killed: bool = False
    error: str | None = None
    """Why a process that is not running has no `returncode`."""
    output_start: int = 0
    """The offset of the oldest output that is kept."""
    output_end: int = 0


class Chunk(BaseModel):
    stream: Literal["stdout", "stderr"]
    data: Data
    offset: int


class ProcessReply(Reply):
    process: ProcessInfo
    chunks: list[Chunk] = []


class ProcessesReply(Reply):
    processes: list[ProcessInfo]


class WriteReply(Reply):
    taken: bool
    """False if the process has yet to read an earlier write. Send this one again, as a new call."""
