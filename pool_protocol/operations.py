"""Every operation of the protocol, written once.

A node's routes, a gateway's forwarding, the OpenAPI document, the timers and the client's keys and
deadlines all derive from this table.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from pool_protocol import processes, records, runs, wire
from pool_protocol.fields import Request

Q = TypeVar("Q", bound=BaseModel)
R = TypeVar("R", bound=wire.Reply)

JSON, BYTES, TEXT = "application/json", "application/octet-stream", "text/plain"
JSON_LINES = "application/x-ndjson"
_PREPARATION = 600
"""Seconds allowed for a pull, a setup script, a snapshot or a diff, which take no `timeout`."""


class Level(IntEnum):
    PUBLIC = 0
    READ = 1
    FULL = 2


class Repeat(Enum):
    """What becomes of a call that is sent again under its Idempotency-Key."""

    SAFE = auto()
    """It runs again, which does no harm. It needs no key."""
    EFFECT = auto()
    """It is written down before it starts, and never begun twice."""
    RESTARTABLE = auto()
    """It gets the first reply. If a crash cut the first call short, it begins again."""
    GRANT = auto()
    """It gets the first call's leases. A call whose caller leaves is dropped."""


class Routing(Enum):
    """Where a gateway sends it."""

    BY_ID = auto()
    """To the node that its lease's or its evaluation's id names. The gateway needs no code."""
    CUSTOM = auto()
    """To a node with room, or to all of them, by a handler in the gateway."""
    NOWHERE = auto()
    """It is a gateway's own call to its nodes."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Q, R]):
    name: str
    route: str
    summary: str
    request: type[Q]
    """A POST's body. For other methods, the query and the path's parts."""
    reply: type[R]
    level: Level = Level.FULL
    repeat: Repeat = Repeat.SAFE
    routing: Routing = Routing.CUSTOM
    seconds: float = 0
    """The time to allow for it, beyond its request's `timeout` and `wait`."""
    takes: str = JSON
    gives: str = JSON
    """With another media type than JSON, `reply` is not used."""

    def __post_init__(self) -> None:
        OPERATIONS[self.route] = self

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def path(self) -> str:
        return self.route.split()[1]


OPERATIONS: dict[str, Operation[Any, Any]] = {}
"""By route."""

# fmt: off
ALLOCATE = Operation(
    "allocate", "POST /allocate", "Lease a container",
    wire.AllocateRequest, wire.AllocateReply, repeat=Repeat.GRANT, seconds=_PREPARATION)
ALLOCATE_GROUP = Operation(
    "allocate_group", "POST /allocate_group", "Lease several containers, all or none",
    wire.AllocateGroupRequest, wire.GroupReply, repeat=Repeat.GRANT, seconds=_PREPARATION)
FORK = Operation(
    "fork", "POST /fork", "Lease copies of a lease's files", wire.ForkRequest, wire.GroupReply,
    repeat=Repeat.GRANT, routing=Routing.BY_ID, seconds=_PREPARATION)
PREWARM = Operation(
    "prewarm", "POST /prewarm", "Start containers ahead of their leases",
    wire.PrewarmRequest, wire.PrewarmReply, seconds=_PREPARATION)
HEARTBEAT = Operation(
    "heartbeat", "POST /heartbeat", "Renew a lease",
    wire.LeaseRequest, wire.Reply, routing=Routing.BY_ID)
TERMS = Operation(
    "terms", "POST /terms", "Read what a lease was granted, or move its end",
    wire.TermsRequest, wire.LeaseTerms, routing=Routing.BY_ID)
NARROW = Operation(
    "narrow", "POST /narrow", "Cut what a lease's network reaches",
    wire.NarrowRequest, wire.Reply, routing=Routing.BY_ID, seconds=60)
EXEC = Operation(
    "exec", "POST /exec", "Run a command",
    wire.ExecRequest, wire.ExecResult, repeat=Repeat.EFFECT, routing=Routing.BY_ID)
EXEC_WITH_INPUT = Operation(
    "exec_with_input", "PUT /exec", "Run a command: its request on one line, then its stdin",
    wire.LeaseRequest, wire.ExecResult, repeat=Repeat.EFFECT, routing=Routing.BY_ID, takes=BYTES)
CANCEL = Operation(
    "cancel", "POST /cancel", "Kill a command and all that it started",
    processes.CancelRequest, wire.Reply, routing=Routing.BY_ID)
CLOSE_SHELL = Operation(
    "close_shell", "POST /shell/close", "Forget a shell's state",
    processes.CloseShellRequest, wire.Reply, routing=Routing.BY_ID)
START_PROCESS = Operation(
    "start_process", "POST /processes/start", "Start a process", processes.StartRequest,
    processes.ProcessReply, repeat=Repeat.EFFECT, routing=Routing.BY_ID, seconds=_PREPARATION)
LIST_PROCESSES = Operation(
    "list_processes", "POST /processes/list", "A lease's processes, running and ended",
    wire.LeaseRequest, processes.ProcessesReply, routing=Routing.BY_ID)
READ_PROCESS = Operation(
    "read_process", "POST /processes/read", "A process's state, and its output from an offset",
    processes.ReadRequest, processes.ProcessReply, routing=Routing.BY_ID)
WRITE_PROCESS = Operation(
    "write_process", "POST /processes/write", "Write to a process's input, or close it",
    processes.WriteRequest, processes.WriteReply, repeat=Repeat.EFFECT, routing=Routing.BY_ID,
    seconds=processes.POLL_SECONDS)
SIGNAL_PROCESS = Operation(
    "signal_process", "POST /processes/signal", "Signal a process",
    processes.SignalRequest, wire.Reply, repeat=Repeat.EFFECT, routing=Routing.BY_ID)
RESIZE_PROCESS = Operation(
    "resize_process", "POST /processes/resize", "Set the size of a process's terminal",
    processes.ResizeRequest, wire.Reply, routing=Routing.BY_ID)
READ_FILE = Operation(
    "read_file", "GET /files", "Read a file",
    wire.FileRequest, wire.Reply, routing=Routing.BY_ID, gives=BYTES)
WRITE_FILE = Operation(
    "write_file", "PUT /files", "Write a file",
    wire.WriteFileRequest, wire.Reply, repeat=Repeat.EFFECT, routing=Routing.BY_ID, takes=BYTES)
READ_FOLDER = Operation(
    "read_folder", "GET /folders", "Read a folder, as a tar archive",
    wire.FileRequest, wire.Reply, routing=Routing.BY_ID, gives=BYTES)
WRITE_FOLDER = Operation(
    "write_folder", "PUT /folders", "Add a tar archive to a folder",
    wire.FileRequest, wire.Reply, repeat=Repeat.EFFECT, routing=Routing.BY_ID, takes=BYTES)
DIFF = Operation(
    "diff", "POST /diff", "Take the changes as a patch", wire.DiffRequest, wire.DiffResult,
    repeat=Repeat.RESTARTABLE, routing=Routing.BY_ID, seconds=_PREPARATION)
EVALUATE = Operation(
    "evaluate", "POST /evaluate", "Grade a patch",
    wire.EvaluateRequest, wire.Verdict, repeat=Repeat.RESTARTABLE, seconds=_PREPARATION)
CLOSE = Operation(
    "close", "POST /close", "End a lease, or a run's leases", wire.CloseRequest, wire.CloseReply)
DRAIN = Operation(
    "drain", "POST /drain", "Stop or resume granting leases", wire.DrainRequest, wire.StatusReply)
SURVEY = Operation(
    "survey", "POST /survey", "A node's room, and the keys that it holds",
    wire.SurveyRequest, wire.Survey, routing=Routing.NOWHERE)
NOTE = Operation(
    "note", "POST /note", "Add what a gateway saw to a node's records",
    runs.Note, runs.NoteReply, routing=Routing.NOWHERE)
HEALTH = Operation(
    "health", "GET /healthz", "Whether an engine answers", Request, wire.HealthReply, Level.PUBLIC)
STATUS = Operation(
    "status", "GET /status", "Slots, queue and warm containers, by node",
    Request, wire.StatusReply, Level.READ)
IMAGES = Operation(
    "images", "GET /images", "The images at hand", Request, wire.ImagesReply, Level.READ)
DEFAULTS = Operation(
    "defaults", "GET /defaults", "The settings that can change a verdict",
    Request, wire.DefaultsReply, Level.READ)
METRICS = Operation(
    "metrics", "GET /metrics", "Prometheus metrics", Request, wire.Reply, Level.READ, gives=TEXT)
ACTIVITY = Operation(
    "activity", "GET /activity", "Timings, verdicts and errors over time",
    records.ActivityQuery, records.ActivityReply, Level.READ)
LIST_RUNS = Operation(
    "list_runs", "GET /runs", "The latest runs", runs.RunsQuery, runs.RunsReply, Level.READ)
REPORT = Operation(
    "report", "GET /report", "A run's rewards, outcomes, tasks, timings and faults",
    runs.ReportQuery, runs.Report, Level.READ)
EXPORT = Operation(
    "export", "GET /episodes", "A run's episodes, one a line",
    runs.ExportQuery, wire.Reply, Level.READ, gives=JSON_LINES)
LIST_LEASES = Operation(
    "list_leases", "GET /leases", "Leases, open and ended",
    records.LeasesQuery, records.LeasesReply, Level.READ)
READ_LEASE = Operation(
    "read_lease", "GET /leases/{lease_id}", "A lease's commands and patch",
    wire.LeaseRequest, records.LeaseReply, Level.READ)
LIST_EVALUATIONS = Operation(
    "list_evaluations", "GET /evaluations", "Verdicts",
    records.EvaluationsQuery, records.EvaluationsReply, Level.READ)
READ_EVALUATION = Operation(
    "read_evaluation", "GET /evaluations/{evaluation_id}", "A verdict's patch and failed tests",
    wire.EvaluationRequest, records.EvaluationReply, Level.READ)
READ_LOG = Operation(
    "read_log", "GET /evaluations/{evaluation_id}/log", "An evaluation's whole log",
    wire.EvaluationRequest, wire.Reply, Level.READ, routing=Routing.BY_ID, gives=TEXT)
# fmt: on
