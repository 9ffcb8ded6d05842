"""The parts of a gateway, and what its routes have in common."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from aiohttp import web
from pydantic_core import to_json

from pool_protocol import wire
from pool_protocol.errors import EngineUnavailable, OutcomeUnknown
from pool_protocol.operations import JSON
from pool_server.api.binder import idempotency_key
from pool_server.api.middleware import REPLY_BEGUN
from pool_server.background import wait_out
from pool_server.config.gateway import GatewaySettings
from pool_server.gateway.link import KEY, Link, NoAnswer, NodeCall, NodeReply
from pool_server.gateway.nodes import Node, Nodes
from pool_server.gateway.notes import Notes
from pool_server.gateway.placement import Placement
from pool_server.gateway.queue import Queue
from pool_server.gateway.surveyor import LONGEST_SILENCE, Surveyor

T = TypeVar("T")


class Gateway:
    def __init__(self, settings: GatewaySettings) -> None:
        self.settings = settings
        self.nodes = Nodes(settings.exec_server_urls)
        self.link = Link(settings)
        self.notes = Notes(self.nodes, self.link)
        self.queue = Queue(self.nodes, settings.max_queue)
        self.surveyor = Surveyor(self.nodes, self.link, settings)
        self.placement = Placement(self.nodes, self.link, self.surveyor, self.queue)
        self.surveyor.is_busy = lambda: bool(self.queue)
        self.surveyor.on_news = self.queue.review
        self.queue.on_wait = self.surveyor.hurry

    async def status(self) -> wire.StatusReply:
        await self.surveyor.look()
        return wire.StatusReply.of([node.status for node in self.nodes], len(self.queue))

    async def ask_all(self, call: NodeCall) -> tuple[list[NodeReply], list[str]]:
        """The replies of the nodes that answer, and the URLs of the rest."""

        async def ask(node: Node) -> NodeReply | None:
            with contextlib.suppress(NoAnswer, TimeoutError):
                async with asyncio.timeout(LONGEST_SILENCE):
                    return await self.link.ask(node, call)
            return None

        await self.surveyor.look()
        answers = await asyncio.gather(*(ask(node) for node in self.nodes if node.reachable))
        replies = {reply.node: reply for reply in answers if reply}
        if not replies:
            raise self.nodes.none_healthy()
        return list(replies.values()), [node.url for node in self.nodes if node not in replies]

    async def wait_out(self, request: web.Request, send: Callable[[], Awaitable[T]]) -> T:
        """Repeat a call that is safe to repeat until its node is back from a restart."""
        return await wait_out(
            send,
            self.settings.outage_patience,
            lambda error: isinstance(error, NoAnswer) and not request.get(REPLY_BEGUN),
        )


GATEWAY = web.AppKey("gateway", Gateway)


def key_header(request: web.Request) -> dict[str, str]:
    key = idempotency_key(request)
    return {KEY: key} if key else {}


def after_effect(error: NoAnswer, call: NodeCall) -> Exception:
    """What to tell the caller of a command, an upload or a fork that got no answer."""
    if not error.sent:
        return error
    if KEY in call.headers:
        return EngineUnavailable(f"{error}: send the call again under the same key")
    return OutcomeUnknown(
        f"{error}, so this call may have run: look at its effects before sending it again"
    )


def respond(fields: dict[str, Any], unreachable: Iterable[str] = ()) -> web.Response:
    if missing := list(unreachable):
        fields = {**fields, "unreachable": missing}
    return web.Response(body=to_json(fields), content_type=JSON)
