"""Every metric. Labels come from fixed sets, and each series is there from the start."""

import asyncio
import itertools
import time
from collections.abc import Iterable
from typing import TypeVar

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from pool_protocol.errors import ERRORS_BY_CODE
from pool_protocol.operations import OPERATIONS, Level, Routing
from pool_protocol.verifiers import GradedBy, Outcome

TIMED = {
    each.path: each.path[1:]
    for each in OPERATIONS.values()
    if each.level is Level.FULL and each.routing is not Routing.NOWHERE
}
"""The label of each path that workers call."""
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
BOUNDS = (*_SECONDS, 120, 300, 600, 1800)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(namespace="swe_pool", registry=REGISTRY)

M = TypeVar("M", Counter, Gauge, Histogram)


def _filled(metric: M, labels: dict[str, Iterable[str]]) -> M:
    for values in itertools.product(*labels.values()) if labels else ():
        metric.labels(*values)
    return metric


def gauge(name: str, text: str, **labels: Iterable[str]) -> Gauge:
    return _filled(Gauge(f"swe_pool_{name}", text, list(labels), registry=REGISTRY), labels)


def counter(name: str, text: str, **labels: Iterable[str]) -> Counter:
    return _filled(Counter(f"swe_pool_{name}", text, list(labels), registry=REGISTRY), labels)


def histogram(
    name: str, text: str, buckets: tuple[float, ...], **labels: Iterable[str]
) -> Histogram:
    metric = Histogram(f"swe_pool_{name}", text, list(labels), registry=REGISTRY, buckets=buckets)
    return _filled(metric, labels)


LEASES = gauge("leases", "Open leases")
CONTAINERS = gauge("containers", "Slots in use, by leases, warm containers and removals")
MAX_CONTAINERS = gauge("max_containers", "Slots in all")
WARM = gauge("warm_containers", "Containers that are ready and unleased")
WAITING = gauge("waiting", "Requests in the queue for slots")
WAITING_FOR_CPU = gauge("waiting_for_cpu", "Eval scripts that wait for a core")
ENGINE_UP = gauge("engine_up", "Whether the container engine answers")
DISK_FREE = gauge("disk_free_bytes", "Room on a disk; NaN if unseen", disk=("engine", "state"))
IMAGE_BYTES = gauge("image_bytes", "Size of the images that this pool pulled or made")

REQUEST_SECONDS = histogram(
    "request_seconds", "Time to answer a call", BOUNDS, operation=TIMED.values()
)
QUEUE_SECONDS = histogram(
    "queue_wait_seconds",
    "Time spent waiting for slots",
    BOUNDS,
    kind=("rollout", "evaluation"),
)
WORK_SECONDS = histogram(
    "work_seconds",
    "Time that work in a lease took, whichever protocol asked for it",
    BOUNDS,
    kind=("exec", "diff", "evaluate"),
)
START_SECONDS = histogram("container_start_seconds", "Time to make a container ready", BOUNDS)
PULL_SECONDS = histogram("pull_seconds", "Time to pull an image", BOUNDS)
LOOP_LAG = histogram("event_loop_lag_seconds", "How late the event loop's timers run", _SECONDS)

ERRORS = counter("errors", "Calls answered with an error", code=ERRORS_BY_CODE)
COMMANDS = counter("commands", "Commands run", result=("ok", "failed", "timeout", "oom"))
EVALUATIONS = counter("evaluations", "Verdicts given", outcome=Outcome, graded_by=GradedBy)
REGRADES = counter("regrades", "Evaluations begun again in a new container")
GRANTS = counter("grants", "Leases granted, by the container they got", start=("warm", "cold"))
LEASES_ENDED = counter("leases_ended", "Leases that ended", reason=("closed", "expired", "lost"))
ENGINE_ERRORS = counter(
    "engine_errors",
    "Failed calls to the engine",
    call=("ping", "create", "remove", "list", "images"),
)
ORPHANS = counter("orphans_removed", "Containers found with this pool's label and no owner")
DISK_EVICTIONS = counter(
    "disk_evictions",
    "Containers removed at their disk limit, or the node's",
    cause=("limit", "node"),
)
REPLAYS = counter("replays", "Repeated calls that were answered without running again")
RECORDS_DROPPED = counter("records_dropped", "Entries left out of records: a full or slow disk")
LOG_LINES_DROPPED = counter("log_lines_dropped", "Log lines dropped because stderr was too slow")


async def watch_event_loop(interval: float = 0.25) -> None:
    while True:
        due = time.perf_counter() + interval
        await asyncio.sleep(interval)
        LOOP_LAG.observe(max(0.0, time.perf_counter() - due))
