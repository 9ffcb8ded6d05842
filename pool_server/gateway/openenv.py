"""OpenEnv episodes and hosted servers. A session stays on the node of its first lease."""

import contextlib
import json
import random
import secrets
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from pool_protocol.errors import BadRequest, LeaseNotFound, PoolError
from pool_protocol.openenv import SweReset
from pool_protocol.operations import Level
from pool_protocol.sockets import connector
from pool_server.api.access import needs
from pool_server.api.binder import base_url, idempotency_key
from pool_server.api.openenv import catalog, http, proxy, routing, socket
from pool_server.api.openenv.routing import BASE, read_as, required_session, session_named
from pool_server.api.relay import Unreachable, relay, relay_session
from pool_server.gateway.gateway import GATEWAY, after_effect, key_header, respond
from pool_server.gateway.link import KEY, NoAnswer, NodeCall, NodeReply
from pool_server.gateway.nodes import Node
from pool_server.gateway.queue import Ticket

_RELAY = web.AppKey("relay", aiohttp.ClientSession)


def add_openenv(app: web.Application) -> None:
    """Made from a pool's own tables, so that the paths and who may call them are the same."""
    own: dict[str, Handler] = {"reset": _reset, "step": _step, "state": _state, "close": _close}
    for table, usual in (
        (http.routes, _to_any),
        (socket.routes, _to_any),
        (catalog.routes, _to_any),
        (proxy.routes, _hosted),
    ):
        for route in table:
            assert isinstance(route, web.RouteDef)
            handler = own[route.path.rpartition("/")[2]] if table is http.routes else usual
            level = getattr(route.handler, "access_level", Level.FULL)
            app.router.add_route(route.method, route.path, needs(level)(handler))

    async def keep_session(_: web.Application) -> AsyncIterator[None]:
        async with app[_RELAY]:
            yield

    # A kept connection may be reset just as a POST goes out, and a POST is never sent twice.
    app[_RELAY] = relay_session(connector(force_close=True))
    app.cleanup_ctx.append(keep_session)


async def _reset(request: web.Request) -> web.Response:
    gateway, fields = request.app[GATEWAY], await routing.read_fields(request)
    if name := session_named(request, fields.get("session_id")):
        # At the shared URL, a session whose node is gone or draining gives way to a new one.
        stays = "session_id" in request.match_info
        try:
            node = gateway.nodes.holding(name)[0]
            reply = await gateway.link.ask(node, _call(request, fields))
            if stays or reply.status != 503 or node.open:
                return _begun(request, reply)
        except (LeaseNotFound, NoAnswer):
            if stays:
                raise
    fields.pop("session_id", None)
    asked, key = read_as(SweReset, fields), idempotency_key(request)
    chosen = (each for each in (asked.task_id, asked.index, asked.seed) if each is not None)
    body = json.dumps(fields | {"wait": 0}).encode()
    wait = gateway.settings.queue_wait if asked.wait is None else asked.wait
    ticket = Ticket(str(next(chosen, secrets.token_hex())), wait, size=len(body), names_image=False)
    call = NodeCall(
        "POST", f"{BASE}/reset", body, {KEY: key or secrets.token_hex(16)}, movable=True
    )
    return _begun(request, await gateway.placement.place(ticket, call, key))


def _begun(request: web.Request, reply: NodeReply) -> web.Response:
    fields = reply.checked()
    own_name = fields["session_id"].removeprefix(reply.node.public_id(""))
    name = fields["session_id"] = reply.node.public_id(own_name)
    fields["episode_url"] = f"{base_url(request)}{BASE}/episodes/{quote(name, safe='')}"
    return respond(fields)


async def _step(request: web.Request) -> web.Response:
    fields = await routing.read_fields(request)
    node, call = _node_of(request, fields), _call(request, fields)
    try:
        return respond((await request.app[GATEWAY].link.ask(node, call)).checked())
    except NoAnswer as error:
        raise after_effect(error, call) from None


async def _state(request: web.Request) -> web.Response:
    node, call = _node_of(request, {}), NodeCall("GET", request.rel_url.raw_path_qs)
    return respond((await request.app[GATEWAY].link.ask(node, call)).checked())


async def _close(request: web.Request) -> web.Response:
    fields = await routing.read_fields(request)
    with contextlib.suppress(LeaseNotFound):
        node = _node_of(request, fields)
        (await request.app[GATEWAY].link.ask(node, _call(request, fields))).checked()
    return respond({"ok": True})


async def _to_any(request: web.Request) -> web.StreamResponse:
    """A socket names its task only later, so choose its node at random, weighted by room."""
    gateway = request.app[GATEWAY]
    if session_named(request):
        nodes = [_node_of(request, {})]
    else:
        nodes = sorted(
            (node for node in gateway.nodes if not node.fault),
            key=lambda node: (not node.open, random.expovariate(max(node.room, 1e-6))),
        )
    failure: PoolError = gateway.nodes.none_healthy()
    for node in nodes:
        # Frames pass unread, so the node itself puts this before the ids in them.
        headers = {"Swe-Pool-Id-Prefix": node.public_id(""), **gateway.link.credentials}
        try:
            return await _relay(request, node, request.rel_url.raw_path, headers)
        except NoAnswer as error:
            failure = error
    raise failure


async def _hosted(request: web.Request) -> web.StreamResponse:
    node, own_id = request.app[GATEWAY].nodes.holding(request.match_info["lease_id"])
    rest = request.rel_url.raw_path.split("/", 3)[3]
    return await _relay(request, node, f"/hosted/{quote(own_id, safe='')}/{rest}", {})


async def _relay(
    request: web.Request, node: Node, path: str, headers: Mapping[str, str]
) -> web.StreamResponse:
    # A proxy in front of the node would resolve it, to a route that trusts this gateway's address.
    if ".." in URL.build(path=path, encoded=True).path.split("/"):
        raise BadRequest("the path may not hold `..`")
    if node.stranger:
        raise NoAnswer(node.stranger, sent=False)
    query = request.rel_url.raw_query_string
    url = URL(f"{node.url}{path}{'?' * bool(query)}{query}", encoded=True)
    try:
        async with node.watching():
            return await relay(request, request.app[_RELAY], url, headers=headers)
    except TimeoutError:
        raise Unreachable(f"the node {node.url} does not answer") from None
    except Unreachable as error:
        if error.sent:
            raise
        raise NoAnswer(f"cannot connect to the node {node.url}", sent=False) from None


def _node_of(request: web.Request, fields: dict[str, Any]) -> Node:
    name = required_session(request, fields.get("session_id"))
    return request.app[GATEWAY].nodes.holding(name)[0]


def _call(request: web.Request, fields: dict[str, Any]) -> NodeCall:
    body = json.dumps(fields).encode()
    return NodeCall("POST", request.rel_url.raw_path_qs, body, key_header(request))
