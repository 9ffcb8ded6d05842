"""A day of the pool's metrics, so that the page has a history without Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from sqlite3 import Connection

from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.samples import Sample

from pool_protocol.records import ActivityQuery, ActivityReply, Interval, Span, Timing, add_up
from pool_server import metrics

INTERVALS = 60
_STEPS: dict[Span, int] = {"15m": 15, "1h": 60, "24h": 1440}
_TIMINGS: dict[str, list[MetricWrapperBase]] = {
    "queue": [metrics.QUEUE_SECONDS.labels(kind) for kind in ("rollout", "evaluation")],
    "pull": [metrics.PULL_SECONDS],
    "start": [metrics.START_SECONDS],
    **{name: [metrics.WORK_SECONDS.labels(name)] for name in ("exec", "diff", "evaluate")},
}


class Sampler:
    def __init__(self) -> None:
        self._totals = Counter[tuple[str, str]]()
        self._seconds = dict.fromkeys(_TIMINGS, 0.0)

    def take(self, peaks: dict[str, int]) -> Interval | None:
        """What the metrics have counted since the last time, if anything."""
        totals, seconds = _read_metrics()
        gained: dict[str, dict[str, int]] = {}
        for (group, name), count in (totals - self._totals).items():
            gained.setdefault(group, {})[name] = count
        timings = {
            name: Timing(seconds=seconds[name] - self._seconds[name], counts=gained[name])
            for name in _TIMINGS.keys() & gained.keys()
        }
        self._totals, self._seconds = totals, seconds
        if not gained and not any(peaks.values()):
            return None
        return Interval(
            at=int(time.time()),
            timings=timings,
            outcomes=gained.get("outcomes", {}),
            errors=gained.get("errors", {}),
            peaks=peaks,
        )


def add(db: Connection, sample: Interval) -> None:
    for step in _STEPS.values():
        at = sample.at - sample.at % step
        rows = db.execute("SELECT body FROM intervals WHERE step = ? AND at = ?", (step, at))
        parts = [sample, *(Interval.model_validate_json(body) for (body,) in rows)]
        interval = add_up(at, parts)
        interval.peaks = {name: max(p.peaks.get(name, 0) for p in parts) for name in sample.peaks}
        db.execute(
            "REPLACE INTO intervals VALUES (?, ?, ?)", (step, at, interval.model_dump_json())
        )
    db.execute("DELETE FROM intervals WHERE at <= ? - step * ?", (sample.at, INTERVALS))


def read(db: Connection, query: ActivityQuery) -> ActivityReply:
    now, step = time.time(), _STEPS[query.span]
    rows = db.execute(
        "SELECT body FROM intervals WHERE step = ? AND at > ? ORDER BY at",
        (step, now - step * INTERVALS),
    )
    intervals = [Interval.model_validate_json(body) for (body,) in rows]
    return ActivityReply(now=now, step=step, bounds=list(metrics.BOUNDS), intervals=intervals)


def _read_metrics() -> tuple[Counter[tuple[str, str]], dict[str, float]]:
    totals, seconds = Counter[tuple[str, str]](), dict.fromkeys(_TIMINGS, 0.0)
    for name, histograms in _TIMINGS.items():
        for histogram in histograms:
            samples = list(_samples(histogram))
            seconds[name] += sum(each.value for each in samples if each.name.endswith("_sum"))
            buckets = [(each.labels["le"], int(each.value)) for each in samples if each.labels]
            for (_, below), (bound, count) in pairwise([("", 0), *buckets]):
                totals[name, bound] += count - below
    for each in _samples(metrics.EVALUATIONS):
        totals["outcomes", each.labels["outcome"]] += int(each.value)
    for each in _samples(metrics.ERRORS):
        totals["errors", each.labels["code"]] += int(each.value)
    for each in _samples(metrics.LEASES_ENDED):
        if each.labels["reason"] != "closed":
            totals["errors", each.labels["reason"]] += int(each.value)
    return totals, seconds


def _samples(metric: MetricWrapperBase) -> Iterator[Sample]:
    return (sample for family in metric.collect() for sample in family.samples)
