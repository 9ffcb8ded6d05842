"""Finding the node for a call that needs new containers."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import structlog

from pool_protocol.errors import (
    EngineUnavailable,
    ImageNotFound,
    OutcomeUnknown,
    PoolError,
    PoolFull,
    RegistryUnavailable,
)
from pool_protocol.fields import canonical
from pool_protocol.wire import ImagesReply
from pool_server.background import Background, Shared
from pool_server.gateway import metrics
from pool_server.gateway.link import KEY, Link, NoAnswer, NodeCall, NodeReply
from pool_server.gateway.nodes import Node, Nodes, in_order
from pool_server.gateway.queue import Queue, Ticket
from pool_server.gateway.surveyor import TIMEOUT, Surveyor
from pool_server.stages import QUEUED_HEADER

log = structlog.get_logger()
_REST = 0.2
_MOST_FAULTS = 3
"""Give up after this many nodes fail one call: the call itself may be what breaks them."""


@dataclass(slots=True)
class _Copies:
    """The requests in this gateway that carry one key."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    scopes: set[asyncio.Timeout] = field(default_factory=set)


class Placement:
    def __init__(self, nodes: Nodes, link: Link, surveyor: Surveyor, queue: Queue) -> None:
        self._nodes = nodes
        self._link = link
        self._surveyor = surveyor
        self._queue = queue
        self._copies: dict[str, _Copies] = {}
        self._listings = Shared[dict[Node, ImagesReply]](Background())

    async def place(self, ticket: Ticket, call: NodeCall, key: str | None) -> NodeReply:
        """`key` is the caller's own. `call` must be one that a node does once if sent it twice."""
        async with self._alone(key):
            refusal: PoolError | None = None
            faults = 0
            while True:
                try:
                    reply = await self._try(ticket, call, key)
                except PoolFull as full:
                    # A node's own reason, such as a full disk, says more.
                    raise (PoolFull(f"{full}. Last: {refusal}") if refusal else full) from None
                node, refusal = reply.node, reply.error
                if refusal is None or not (
                    refusal.status >= 500 or isinstance(refusal, ImageNotFound)
                ):
                    return reply
                metrics.MOVES.labels(refusal.code).inc()
                log.info("moving on", node=node.url, error=str(refusal)[:500])
                if isinstance(refusal, PoolFull):
                    asked = reply.retry_after or 0
                    node.resting_until = time.monotonic() + (asked if asked > 1 else _REST)
                    if time.monotonic() >= ticket.arrived_at + ticket.wait:
                        ticket.ruled_out.add(node)  # Past its wait, ask each node only once.
                    continue
                ticket.ruled_out.add(node)
                ticket.ruled_out |= await self.ruled_out_by(refusal, ticket)
                if ticket.evaluation:  # The time that it ran for was not time spent waiting.
                    ticket.arrived_at = time.monotonic()
                if (faults := faults + 1) >= _MOST_FAULTS:
                    return reply
                left = set(self._nodes) - ticket.ruled_out
                if not any(not node.fault if ticket.evaluation else node.open for node in left):
                    if not (ticket.evaluation and isinstance(refusal, EngineUnavailable)):
                        return reply
                    ticket.ruled_out.clear()  # Wait for whichever node is back first.

    def abandon(self, key: str) -> None:
        """Drop the requests under `key` that are still looking for a node."""
        for scope in self._copies[key].scopes if key in self._copies else ():
            if not scope.expired():
                scope.reschedule(0)

    async def images(self) -> dict[Node, ImagesReply]:
        """The images of each node that answers."""

        async def of(node: Node) -> tuple[Node, ImagesReply | None]:
            with contextlib.suppress(PoolError, TimeoutError):
                async with asyncio.timeout(6 * TIMEOUT):
                    reply = await self._link.ask(node, NodeCall("GET", "/images"))
                return node, ImagesReply.model_validate(reply.checked())
            return node, None

        async def of_all() -> dict[Node, ImagesReply]:
            found = await asyncio.gather(*(of(node) for node in self._nodes if not node.fault))
            return {node: names for node, names in found if names is not None}

        return await self._listings.run(None, of_all)

    async def ruled_out_by(self, refusal: PoolError, ticket: Ticket) -> set[Node]:
        """After one failed pull, only nodes that have the image: the rest would fail alike."""
        if not (ticket.names_image and isinstance(refusal, ImageNotFound | RegistryUnavailable)):
            return set()
        found = await self.images()
        having = {node for node, has in found.items() if ticket.image in map(canonical, has.images)}
        return set(self._nodes) - having

    async def _try(self, ticket: Ticket, call: NodeCall, key: str | None) -> NodeReply:
        if holder := await self._holder(ticket, key):
            return await self._send(holder, call)
        node, waited = await self._queue.take(ticket)
        call.headers = {**call.headers, QUEUED_HEADER: f"{time.monotonic() - ticket.arrived_at:f}"}
        granted = False
        try:
            # While it waited, a copy may have come through another gateway.
            holder = await self._holder(ticket, key) if waited and key else None
            reply = await self._send(holder or node, call)
            granted = call.movable and not holder and reply.status == 200
            return reply
        finally:
            node.settle(ticket.count, granted=granted)
            if not granted and self._queue:
                self._surveyor.hurry()

    async def _holder(self, ticket: Ticket, key: str | None) -> Node | None:
        holders = set(await self._surveyor.look(key)) - ticket.ruled_out
        return in_order(holders, ticket.image)[0] if holders else None

    async def _send(self, node: Node, call: NodeCall) -> NodeReply:
        try:
            try:
                return await self._link.ask(node, call)
            except NoAnswer as error:
                if not error.sent or node.fault:
                    raise
                # If only the connection broke, the repeat joins the call that is still running.
                return await self._link.ask(node, call)
        except NoAnswer as error:
            if error.sent and KEY in call.headers:
                log.warning("a node failed during a call; what it granted expires", node=node.url)
            return NodeReply(node, error.status, error.to_wire())

    @contextlib.asynccontextmanager
    async def _alone(self, key: str | None) -> AsyncIterator[None]:
        """Requests with one key take turns, so that a repeat finds what the first was granted."""
        if key is None:
            yield
            return
        copies, scope = self._copies.setdefault(key, _Copies()), asyncio.timeout(None)
        copies.scopes.add(scope)
        try:
            async with scope, copies.turn:
                yield
        except TimeoutError:
            raise OutcomeUnknown("the call was dropped: its key was closed") from None
        finally:
            copies.scopes.remove(scope)
            if not copies.scopes:
                del self._copies[key]
