"""A run's episodes, added up. The figures of several nodes merge into those of one."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Self, TypeVar

from pydantic import BaseModel

from pool_protocol.errors import PoolError
from pool_protocol.fields import Label, Request
from pool_protocol.records import EvaluationSummary, Filters, Limit, Moment
from pool_protocol.wire import Reply, Tags

T = TypeVar("T")
MAX_POINTS = 96
MAX_NAMES = 50_000
MAX_SLICES = 4000


class RunsQuery(Request):
    limit: Limit = 20


class ReportQuery(Filters):
    run: Label
    """Empty for the episodes that have none."""


class ExportQuery(ReportQuery):
    details: bool = True
    """Whether each line has the episode's `events`, `patch` and `verdict`."""
    before: Moment | None = None
    """To go on after a broken stream: the `granted_at` of the last episode seen."""


class Refusal(Tags):
    """A request that got no lease."""

    task: Label
    fault: Label
    fault_message: str

    @classmethod
    def of(cls, asked: Tags, task: str, error: PoolError) -> Self:
        return cls(**asked.tags, task=task, fault=error.code, fault_message=str(error))


class Note(Request):
    """What a gateway has seen and a node has not, for the node's records."""

    refusal: Refusal | None = None
    verdict: EvaluationSummary | None = None
    """Of another node. The rollouts here that have its patch take it."""
    claimed: Label | None = None
    """An evaluation here, whose verdict a rollout on another node took."""


class NoteReply(Reply):
    claimed: bool = False


class Tally(BaseModel):
    episodes: int
    graded: int
    resolved: int
    reward: float
    """The sum, over those that were graded."""
    first_at: float
    last_at: float

    def plus(self, other: Self) -> Self:
        counted = ("episodes", "graded", "resolved", "reward")
        sums = {name: getattr(self, name) + getattr(other, name) for name in counted}
        sums["first_at"] = min(self.first_at, other.first_at)
        sums["last_at"] = max(self.last_at, other.last_at)
        return self.model_copy(update=sums)


class Run(Tally):
    run: str


class Slice(Tally):
    """The episodes whose label `name` has this `value`."""

    name: str
    value: str


class Fault(BaseModel):
    fault: str
    """An error's code."""
    episodes: int = 0
    graded: int = 0
    """Those of `episodes` that got a verdict all the same."""
    refusals: int = 0
    """Requests that got no lease."""
    at: float
    message: str
    """Of the latest one."""

    def plus(self, other: Self) -> Self:
        counted = ("episodes", "graded", "refusals")
        sums = {name: getattr(self, name) + getattr(other, name) for name in counted}
        return (other if other.at > self.at else self).model_copy(update=sums)


Scores = tuple[int, int, float, float]
"""How many episodes were graded, how many resolved, and the lowest and the highest reward."""


class RunsReply(Reply):
    runs: list[Run]
    """The one with the newest episode first."""
    unreachable: list[str] | None = None
    """Set by a gateway: the nodes whose figures are missing."""


class Report(Reply):
    outcomes: dict[str, int]
    """Episodes by outcome. One with no verdict is `open`, `fault` or `ungraded`."""
    step: int
    """Seconds to a point: a power of two."""
    points: list[Tally]
    """By the time of the grant, the oldest first."""
    seconds: dict[str, tuple[float, float]]
    """The total and the longest of each stage, over the episodes that have ended."""
    faults: list[Fault]
    labels: list[Slice]
    tasks: dict[str, Scores]
    groups: dict[str, Scores]
    cut: bool = False
    """Whether there are more label values, tasks or groups than a report holds."""
    unreachable: list[str] | None = None
    """Set by a gateway: the nodes whose figures are missing."""


def step_for(span: float) -> int:
    """A power of two, so that one node's points always fit into another's."""
    return 1 << int(span / (MAX_POINTS - 1)).bit_length()


def merge_runs(runs: Iterable[Run]) -> list[Run]:
    return sorted(_merged(runs, lambda each: each.run, Run.plus), key=lambda each: -each.last_at)


def merge_faults(faults: Iterable[Fault]) -> list[Fault]:
    merged = _merged(faults, lambda each: each.fault, Fault.plus)
    return sorted(merged, key=lambda each: (-each.episodes - each.refusals, each.fault))


def merge_reports(reports: Sequence[Report]) -> Report:
    points = sorted((each for r in reports for each in r.points), key=lambda each: each.first_at)
    span = max(each.last_at for each in points) - points[0].first_at if points else 0
    step = step_for(span)
    slices = (each for report in reports for each in report.labels)
    stages = {name: [r.seconds[name] for r in reports] for name in reports[0].seconds}
    return Report(
        outcomes=dict(sum((Counter(report.outcomes) for report in reports), Counter())),
        step=step,
        points=_merged(points, lambda each: each.first_at // step, Tally.plus),
        seconds={
            name: (sum(total for total, _ in parts), max(longest for _, longest in parts))
            for name, parts in stages.items()
        },
        faults=merge_faults(each for report in reports for each in report.faults),
        labels=_merged(slices, lambda each: (each.name, each.value), Slice.plus),
        tasks=_merged_scores(report.tasks for report in reports),
        groups=_merged_scores(report.groups for report in reports),
        cut=any(report.cut for report in reports),
    )


def _merged(parts: Iterable[T], key: Callable[[T], Hashable], plus: Callable[[T, T], T]) -> list[T]:
    alike: dict[Hashable, list[T]] = {}
    for part in parts:
        alike.setdefault(key(part), []).append(part)
    return [reduce(plus, each) for each in alike.values()]


def _merged_scores(parts: Iterable[dict[str, Scores]]) -> dict[str, Scores]:
    merged: dict[str, Scores] = {}
    for part in parts:
        for name, (graded, resolved, low, high) in part.items():
            old = merged.get(name, (0, 0, low, high))
            merged[name] = (old[0] + graded, old[1] + resolved, min(old[2], low), max(old[3], high))
    return merged
