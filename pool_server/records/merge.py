"""Joins the listings of several nodes into what one pool would have answered."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from pool_protocol.records import (
    ActivityReply,
    EvaluationsReply,
    EvaluationSummary,
    Interval,
    LeasesReply,
    LeaseSummary,
    Timing,
)


def merge_leases(replies: Sequence[LeasesReply], limit: int) -> LeasesReply:
    leases = sorted((each for r in replies for each in r.leases), key=lambda x: -x.granted_at)
    more = len(leases) > limit or any(reply.more for reply in replies)
    return LeasesReply(leases=leases[:limit], more=more)


def merge_evaluations(replies: Sequence[EvaluationsReply], limit: int) -> EvaluationsReply:
    found = sorted((each for r in replies for each in r.evaluations), key=lambda x: -x.at)
    more = len(found) > limit or any(reply.more for reply in replies)
    return EvaluationsReply(evaluations=found[:limit], more=more)


def merge_activity(replies: Sequence[ActivityReply]) -> ActivityReply:
    if not replies:
        return ActivityReply(now=time.time(), step=1, bounds=[], intervals=[])
    by_time: dict[int, list[Interval]] = {}
    for reply in replies:
        for interval in reply.intervals:
            by_time.setdefault(interval.at, []).append(interval)
    intervals = [add_up(at, by_time[at]) for at in sorted(by_time)]
    return replies[0].model_copy(update={"intervals": intervals})


def ungraded_patches(leases: Iterable[LeaseSummary]) -> str:
    """The `patch_id` to ask every node's `/evaluations` for. Empty if there is nothing to ask."""
    return ",".join({each.patch_id for each in leases if each.patch_id and not each.outcome})


def link(leases: Iterable[LeaseSummary], evaluations: Iterable[EvaluationSummary]) -> None:
    """Give rollouts the verdicts that other nodes gave their patches."""
    oldest_first = sorted(evaluations, key=lambda each: each.at)
    for lease in leases:
        for each in oldest_first if lease.patch_id and not lease.outcome else ():
            if each.patch_id == lease.patch_id and each.at >= (lease.patch_at or 0):
                lease.outcome, lease.evaluation_id = each.outcome, each.evaluation_id
                break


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
