"""A gateway's metrics. It leaves out those of a pool that it could only report as zero."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from pool_protocol.errors import (
    EngineUnavailable,
    ImageNotFound,
    PoolError,
    PoolFull,
    RegistryUnavailable,
)
from pool_server import metrics
from pool_server.gateway.nodes import Nodes

_OWN = CollectorRegistry()
ProcessCollector(namespace="swe_pool", registry=_OWN)
MOVES = Counter(
    "swe_pool_gateway_moves",
    "Refusals after which another node was sought",
    ["code"],
    registry=_OWN,
)
for _error in (PoolFull, EngineUnavailable, RegistryUnavailable, ImageNotFound, PoolError):
    MOVES.labels(_error.code)
_WAITING = Gauge("swe_pool_gateway_waiting", "Requests in the gateway's own queue", registry=_OWN)
_UP = Gauge("swe_pool_node_up", "Whether a node and its engine answer", ["node"], registry=_OWN)
_SHARED = (metrics.REQUEST_SECONDS, metrics.LOOP_LAG, metrics.ERRORS, metrics.LOG_LINES_DROPPED)


def render(nodes: Nodes, waiting: int) -> bytes:
    statuses = [node.status for node in nodes]
    totals = {
        metrics.LEASES: sum(status.leases for status in statuses),
        metrics.CONTAINERS: sum(status.active_containers for status in statuses),
        metrics.MAX_CONTAINERS: sum(each.max_containers for each in statuses if each.healthy),
        metrics.WARM: sum(status.warm for status in statuses),
        metrics.WAITING: sum(status.waiting for status in statuses) + waiting,
        metrics.ENGINE_UP: any(status.healthy for status in statuses),
    }
    for gauge, total in totals.items():
        gauge.set(total)
    _WAITING.set(waiting)
    for status in statuses:
        _UP.labels(status.url).set(status.healthy)
    collectors: list[Collector] = [*totals, *_SHARED, _OWN]
    return b"".join(map(generate_latest, collectors))
