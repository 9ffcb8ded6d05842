"""What a pool remembers, as its read-only routes give it. Times are seconds since the epoch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from pool_protocol.fields import Label, Request
from pool_protocol.verifiers import GradedBy, Outcome
from pool_protocol.wire import Reply

MAX_PAGE = 200

State = Literal["open", "closed", "expired", "lost"]
Kind = Literal["rollout", "evaluation"]
Span = Literal["15m", "1h", "24h"]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


class LeasesQuery(Request):
    instance_id: Label | None = None
    """Any part of it."""
    run: Label | None = None
    state: State | None = None
    kind: Kind | None = None
    outcome: Outcome | None = None
    before: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """For the next page: the `granted_at` of the last lease seen."""
    limit: Limit = 50


class EvaluationsQuery(Request):
    instance_id: Label | None = None
    """Any part of it."""
    run: Label | None = None
    outcome: Outcome | None = None
    patch_id: Annotated[str, Field(max_length=17 * MAX_PAGE)] | None = None
    """One, or several with commas between them."""
    before: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """For the next page: the `at` of the last evaluation seen."""
    limit: Limit = 50


class ActivityQuery(Request):
    span: Span = "15m"


class LeaseSummary(BaseModel):
    lease_id: str
    node: str | None = None
    """Set by a gateway: the node's `url` in `/status`."""
    kind: Kind
    instance_id: str
    run: str
    image: str
    image_id: str
    state: State
    cause: str = ""
    """Why a lost lease was lost."""
    busy: bool = False
    """Whether a call is in flight. Its event follows when it ends."""
    granted_at: float
    ended_at: float | None = None
    allocate_seconds: float = 0
    """From the request to the grant: the queue, the pull and the container's start."""
    commands: int = 0
    command_seconds: float = 0
    evaluate_seconds: float = 0
    patch_id: str | None = None
    """Names an instance and a patch. A rollout shares it with the evaluations of its patch."""
    patch_at: float | None = None
    outcome: Outcome | None = None
    """Of its own last evaluation, or else of the next one of the same patch in any lease."""
    evaluation_id: str | None = None


class Event(BaseModel):
    kind: Literal["allocate", "exec", "file", "diff", "evaluate", "error"]
    at: float
    """When it began."""
    seconds: float = 0
    text: str = ""
    """The command, or a line on what happened."""
    output: str = ""
    """The head and the tail, with the cut marked."""
    returncode: int | None = None
    timed_out: bool = False
    oom_killed: bool = False
    omitted_before: int = 0
    """How many events before this one are no longer kept."""


class EvaluationSummary(BaseModel):
    evaluation_id: str
    lease_id: str | None = None
    """Absent for a patch that was rejected before it needed a container."""
    node: str | None = None
    instance_id: str
    run: str
    image_id: str
    patch_id: str
    at: float
    """When the verdict was given."""
    seconds: float
    outcome: Outcome
    graded_by: GradedBy
    returncode: int
    error: str = ""
    passed: int | None = None
    failed: int | None = None
    """Counts of the listed tests, where lists decided."""


class LeasesReply(Reply):
    leases: list[LeaseSummary]
    """The newest first."""
    more: bool = False
    unreachable: list[str] | None = None
    """Set by a gateway: the nodes whose leases are missing."""


class LeaseReply(Reply):
    lease: LeaseSummary
    events: list[Event]
    patch: str | None = None
    """Its last diff, or the patch that it last graded or that its last command printed."""


class EvaluationsReply(Reply):
    evaluations: list[EvaluationSummary]
    """The newest first."""
    more: bool = False
    unreachable: list[str] | None = None
    """Set by a gateway: the nodes whose verdicts are missing."""


class EvaluationReply(Reply):
    evaluation: EvaluationSummary
    patch: str
    output: str
    """The tail of the test run. `GET /evaluations/{evaluation_id}/log` has the whole log."""
    warnings: list[str]
    failed_tests: dict[str, list[str]]
    """By list: `FAIL_TO_PASS` and `PASS_TO_PASS`."""
    reward: float | None = None
    guards: list[str] = []


class Timing(BaseModel):
    seconds: float = 0
    """All of them added up."""
    counts: dict[str, int] = {}
    """How many took up to each number of seconds, and more than the bound before it."""


class Interval(BaseModel):
    """Every figure adds up over nodes."""

    at: int
    timings: dict[str, Timing] = {}
    """Of `queue`, `pull`, `start`, `exec`, `diff` and `evaluate`."""
    outcomes: dict[str, int] = {}
    errors: dict[str, int] = {}
    """By code, with `expired` and `lost` for leases that ended so."""
    peaks: dict[str, int] = {}
    """The most `containers` and `waiting` requests that were seen."""


class ActivityReply(Reply):
    now: float
    step: int
    """Seconds to an interval."""
    bounds: list[float]
    """What the keys of `counts` may be, besides `+Inf`."""
    intervals: list[Interval]
    """The oldest first. One in which nothing happened is left out."""
    unreachable: list[str] | None = None
    """Set by a gateway: the nodes whose figures are missing."""


def add_up(at: int, intervals: Sequence[Interval]) -> Interval:
    timings: dict[str, list[Timing]] = {}
    for interval in intervals:
        for name, timing in interval.timings.items():
            timings.setdefault(name, []).append(timing)
    return Interval(
        at=at,
        timings={
            name: Timing(
                seconds=sum(part.seconds for part in parts),
                counts=_sum(part.counts for part in parts),
            )
            for name, parts in timings.items()
        },
        outcomes=_sum(each.outcomes for each in intervals),
        errors=_sum(each.errors for each in intervals),
        peaks=_sum(each.peaks for each in intervals),
    )


def _sum(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return dict(total)
