"""What a pool remembers, as its read-only routes give it. Times are seconds since the epoch."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from pool_protocol.fields import Label, Labels, Request
from pool_protocol.verifiers import GradedBy, Outcome
from pool_protocol.wire import Reply

MAX_PAGE = 200

State = Literal["open", "closed", "expired", "lost"]
Kind = Literal["rollout", "evaluation"]
Span = Literal["15m", "1h", "24h"]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Moment = Annotated[float, Field(allow_inf_nan=False)]


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError('must be a JSON object, such as {"step": "4"}') from None


class Filters(Request):
    run: Label | None = None
    group: Label | None = None
    labels: (
        Annotated[
            Labels,
            BeforeValidator(_from_json, json_schema_input_type=str),
            PlainSerializer(json.dumps, return_type=str),
        ]
        | None
    ) = None
    """A JSON object. Each of its labels must match."""
    task: Label | None = None


class LeasesQuery(Filters):
    instance_id: Label | None = None
    """Any part of it."""
    state: State | None = None
    kind: Kind | None = None
    outcome: Outcome | Literal["open", "fault", "ungraded"] | None = None
    """The last three are for leases with no verdict."""
    fault: Label | None = None
    episodes: bool | None = None
    """Only rollouts, and the evaluations that graded no rollout's patch."""
    before: Moment | None = None
    """For the next page: the `granted_at` of the last lease seen."""
    limit: Limit = 50


class EvaluationsQuery(Request):
    instance_id: Label | None = None
    """Any part of it."""
    run: Label | None = None
    outcome: Outcome | None = None
    patch_id: Annotated[str, Field(max_length=17 * MAX_PAGE)] | None = None
    """One, or several with commas between them."""
    before: Moment | None = None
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
    task: str = ""
    """The `instance_id` of its task."""
    run: str
    group: str = ""
    labels: Annotated[dict[str, str], BeforeValidator(_from_json)] = {}
    image: str
    """Empty for a patch that was rejected before it needed a container."""
    image_id: str
    state: State
    cause: str = ""
    """Why a lost lease was lost."""
    busy: bool = False
    """Whether a call is in flight. Its event follows when it ends."""
    granted_at: float
    ended_at: float | None = None
    allocate_seconds: float = 0
    """From the request to the grant: the sum of the next four."""
    queue_seconds: float = 0
    pull_seconds: float = 0
    setup_seconds: float = 0
    start_seconds: float = 0
    commands: int = 0
    command_seconds: float = 0
    file_seconds: float = 0
    diff_seconds: float = 0
    evaluate_seconds: float = 0
    graded_apart_seconds: float = 0
    """How long its patch took to grade, where that happened outside this lease."""
    patch_id: str | None = None
    """Names an instance and a patch. A rollout shares it with the evaluations of its patch."""
    patch_at: float | None = None
    outcome: Outcome | None = None
    """Of its own last evaluation, or else of the next one of the same patch in any lease."""
    reward: float | None = None
    evaluation_id: str | None = None
    fault: str = ""
    """The code of the last error that was not the agent's doing."""
    fault_message: str = ""


class Event(BaseModel):
    kind: Literal["allocate", "exec", "start", "process", "file", "diff", "evaluate", "error"]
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
    reward: float = 0
    of_a_rollout: bool = False
    """Whether the patch is that of a rollout on record."""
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
    missing_tests: dict[str, str] = {}
    """Those of `failed_tests` that the log does not show, each with its nearest name there."""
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
