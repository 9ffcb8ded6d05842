"""Waiting for room on some node: first come, first served, with evaluations first."""

import asyncio
import bisect
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pool_protocol.errors import PoolError, PoolFull
from pool_server.gateway.nodes import Node, Nodes, in_order

MAX_BYTES = 256 << 20
"""What the bodies of waiting rollouts may add up to. Those of evaluations may as well."""
_arrivals = itertools.count()


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place, which it keeps if a node turns out to have no room after all."""

    image: str
    wait: float
    count: int = 1
    evaluation: bool = False
    size: int = 0
    names_image: bool = True
    """False where `image` only stands for a task, whose image the nodes know."""
    ruled_out: set[Node] = field(default_factory=set)
    arrival: int = field(default_factory=lambda: next(_arrivals))
    arrived_at: float = field(default_factory=time.monotonic)
    turn: asyncio.Future[Node] | None = None


def _rank(ticket: Ticket) -> tuple[bool, int]:
    return not ticket.evaluation, ticket.arrival


class Queue:
    def __init__(self, nodes: Nodes, longest: int, clock: Callable[[], float] = time.monotonic):
        self._nodes = nodes
        self._longest = longest
        self._clock = clock
        self._line: list[Ticket] = []
        self._lengths = [0, 0]  # Of rollouts, and of evaluations.
        self._bytes = [0, 0]
        self._closed: PoolError | None = None
        self.on_wait: Callable[[], None] = lambda: None

    def __len__(self) -> int:
        return len(self._line)

    async def take(self, ticket: Ticket) -> tuple[Node, bool]:
        """A node with slots reserved, for the caller to `settle`, and whether it had to wait."""
        if self._closed:
            raise self._closed
        turn = ticket.turn = asyncio.Future[Node]()
        bisect.insort(self._line, ticket, key=_rank)
        self._lengths[ticket.evaluation] += 1
        self._bytes[ticket.evaluation] += ticket.size
        self.serve()
        if turn.done():
            return turn.result(), False
        try:
            if refusal := self._hopeless(ticket) or self._overflow(ticket):
                raise refusal
            if len(self._line) == 1:
                self.on_wait()
            await asyncio.wait([turn], timeout=ticket.arrived_at + ticket.wait - self._clock())
            if not turn.done():
                raise self._no_node() or self._full(ticket)
        except BaseException:
            if not turn.done():
                self._leave(ticket)
            elif not turn.exception():  # Its turn came in the moment that its caller left.
                turn.result().settle(ticket.count, granted=False)
            if ticket.count > 1:
                self.serve()  # It may have been holding up smaller requests.
            raise
        return turn.result(), True

    def serve(self) -> None:
        if not self._line:
            return
        now, served = self._clock(), []
        open_nodes = {node for node in self._nodes if node.open}
        healthy = (node for node in self._nodes if not node.fault)
        with_room = {node for node in healthy if node.room > 0 and node.resting_until <= now}
        for ticket in self._line:
            if not (with_room if ticket.evaluation else with_room & open_nodes):
                break
            # The rollouts that a drain lets finish must be graded, if need be on their own node.
            last_resort = ticket.evaluation and open_nodes <= ticket.ruled_out
            usable = with_room if last_resort else with_room & open_nodes
            allowed = in_order(usable - ticket.ruled_out, ticket.image)
            if node := next((node for node in allowed if node.room >= ticket.count), None):
                node.reserve(ticket.count)
                served.append((ticket, node))
                if node.room <= 0:
                    with_room.remove(node)
            elif large := [n for n in allowed if n.status.max_containers >= ticket.count]:
                # A group saves up on one node, or single leases would starve it.
                with_room.remove(max(large, key=lambda node: node.room))
        for ticket, node in served:
            self._leave(ticket).set_result(node)

    def review(self) -> None:
        """After news of the nodes."""
        if self._line and (error := self._no_node()):
            for ticket in [ticket for ticket in self._line if not ticket.evaluation]:
                self._leave(ticket).set_exception(error)
        self.serve()

    def close(self, error: PoolError) -> None:
        self._closed = error
        while self._line:
            self._leave(self._line[-1]).set_exception(error)

    def _leave(self, ticket: Ticket) -> asyncio.Future[Node]:
        del self._line[bisect.bisect_left(self._line, _rank(ticket), key=_rank)]
        self._lengths[ticket.evaluation] -= 1
        self._bytes[ticket.evaluation] -= ticket.size
        assert ticket.turn
        return ticket.turn

    def _hopeless(self, ticket: Ticket) -> PoolError | None:
        caps = [node.status.max_containers for node in self._nodes]
        if all(0 < cap < ticket.count for cap in caps):
            return PoolFull(
                f"{ticket.count} containers can never fit on one node, the largest of which has "
                f"{max(caps)} slots: ask for fewer, or raise its --max-containers-per-node"
            )
        # Existing trainers score any error from an evaluation's allocate as a failed patch.
        return None if ticket.evaluation else self._no_node()

    def _overflow(self, ticket: Ticket) -> PoolError | None:
        if self._lengths[ticket.evaluation] > self._longest:
            return PoolFull(f"every node is full, and so is the queue of {self._longest}")
        if self._bytes[ticket.evaluation] > max(MAX_BYTES, ticket.size):
            return PoolFull(f"every node is full, and {MAX_BYTES >> 20} MiB of requests wait")
        return None

    def _no_node(self) -> PoolError | None:
        return None if any(node.open for node in self._nodes) else self._nodes.none_open()

    def _full(self, ticket: Ticket) -> PoolError:
        statuses = [node.status for node in self._nodes if node.open]
        return PoolFull(
            f"no room after {ticket.wait:g} s, with "
            f"{sum(status.active_containers for status in statuses)} of "
            f"{sum(status.max_containers for status in statuses)} slots in use on "
            f"{len(statuses)} of {len(self._nodes.all)} nodes: wait longer, close leases, or add "
            "nodes"
        )
