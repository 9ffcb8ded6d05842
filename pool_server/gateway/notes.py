"""Tells nodes what only the gateway sees, so that their records of a run are whole."""

import contextlib

from pool_protocol import operations as op
from pool_protocol import runs, wire
from pool_protocol.errors import PoolError
from pool_server.background import Background
from pool_server.gateway.link import Link, NodeCall, NodeReply, post
from pool_server.gateway.nodes import Node, Nodes, in_order

_MOST_AT_ONCE = 256


class Notes:
    """No caller waits for a note, and one that cannot be delivered is dropped."""

    def __init__(self, nodes: Nodes, link: Link) -> None:
        self._nodes = nodes
        self._link = link
        self._sending = Background()

    async def stop(self) -> None:
        await self._sending.stop(2)

    def refused(self, tags: wire.Tags, task: str, error: PoolError) -> None:
        """The last word on a request. A node's own refusal only moves it on to the next node."""
        nodes = in_order((node for node in self._nodes if node.reachable), task)
        if nodes and len(self._sending) < _MOST_AT_ONCE:
            refusal = runs.Refusal.of(tags, task, error)
            self._sending.spawn(self._tell(nodes[0], refusal=refusal))

    def graded(self, reply: NodeReply) -> None:
        """The patch may be that of a rollout on another node. Call it before ids are published."""
        wanted = len(self._nodes.all) > 1 and not reply.error
        if wanted and len(self._sending) < _MOST_AT_ONCE:
            self._sending.spawn(self._offer(reply.node, reply.fields["evaluation_id"]))

    async def _offer(self, grader: Node, own_id: str) -> None:
        record = await self._link.ask(grader, NodeCall("GET", f"/evaluations/{own_id}"))
        if (verdict := record.checked()["evaluation"]).get("of_a_rollout"):
            return
        for node in self._nodes:
            if node is not grader and node.reachable and await self._tell(node, verdict=verdict):
                await self._tell(grader, claimed=own_id)

    async def _tell(self, node: Node, **note: object) -> bool:
        with contextlib.suppress(PoolError):
            reply = await self._link.ask(node, post(op.NOTE.path, **note))
            return bool(reply.fields.get("claimed"))
        return False
