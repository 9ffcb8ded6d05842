"""The parts of a node. Only the HTTP layer sees them together."""

from dataclasses import dataclass
from typing import Any

from pool_server.hosting.hosted import Hosting
from pool_server.node.evaluations import Evaluations
from pool_server.node.leasing import Leasing
from pool_server.node.live import LiveProcesses
from pool_server.node.processes import Processes
from pool_server.node.tasks import Tasks
from pool_server.pool.calls import Calls
from pool_server.pool.pool import NodePool
from pool_server.records.journal import Journal


@dataclass(frozen=True)
class Node:
    pool: NodePool
    calls: Calls
    tasks: Tasks
    leasing: Leasing
    processes: Processes
    live: LiveProcesses
    evaluations: Evaluations
    hosting: Hosting
    journal: Journal
    defaults: dict[str, Any]
    """The settings that can change a verdict."""
