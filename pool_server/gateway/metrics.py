"""A gateway's metrics. It leaves out those of a pool that it could only report as zero."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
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

_SHARED = ("process_", "request_seconds", "errors", "event_loop_lag", "log_lines_dropped")
_OWN = CollectorRegistry()
MOVES = Counter(
    "swe_pool_gateway_moves",
    "Refusals after which another node was sought",
    ["code"],
    registry=_OWN,
)
for _error in (PoolFull, EngineUnavailable, RegistryUnavailable, ImageNotFound, PoolError):
    MOVES.labels(_error.code)


class _Snapshot(Collector):
    def __init__(self, nodes: Nodes, waiting: int) -> None:
        self._nodes = nodes
        self._waiting = waiting

    def collect(self) -> Iterator[Metric]:
        statuses = [node.status for node in self._nodes]
        totals = {
            metrics.LEASES: sum(status.leases for status in statuses),
            metrics.CONTAINERS: sum(status.active_containers for status in statuses),
            metrics.MAX_CONTAINERS: sum(each.max_containers for each in statuses if each.healthy),
            metrics.WARM: sum(status.warm for status in statuses),
            metrics.WAITING: sum(status.waiting for status in statuses) + self._waiting,
            metrics.ENGINE_UP: any(status.healthy for status in statuses),
        }
        for gauge, total in totals.items():
            gauge.set(total)
            yield from gauge.collect()
        for family in metrics.REGISTRY.collect():
            if family.name.removeprefix("swe_pool_").startswith(_SHARED):
                yield family
        yield from _OWN.collect()
        yield GaugeMetricFamily(
            "swe_pool_gateway_waiting", "Requests in the gateway's own queue", self._waiting
        )
        up = GaugeMetricFamily(
            "swe_pool_node_up", "Whether a node and its engine answer", labels=["node"]
        )
        for status in statuses:
            up.add_metric([status.url], status.healthy)
        yield up


def render(nodes: Nodes, waiting: int) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(nodes, waiting))
    return generate_latest(registry)
