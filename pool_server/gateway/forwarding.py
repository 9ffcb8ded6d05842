"""A gateway's routes. An operation that goes by an id is forwarded as its row says."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import from_json, to_json

from pool_protocol import wire
from pool_protocol.errors import FileNotFound, PoolError
from pool_protocol.operations import OPERATIONS, Operation, Repeat, Routing
from pool_server.api.binder import base_url, read_request, route
from pool_server.api.bodies import body_pieces, parse, read_body
from pool_server.api.intake import UPLOADS
from pool_server.gateway.gateway import GATEWAY, after_effect, key_header, respond
from pool_server.gateway.link import NoAnswer, NodeCall, NodeReply
from pool_server.gateway.nodes import Node

_CUSTOM: dict[Operation[Any, Any], Handler] = {}


def handles(operation: Operation[Any, Any]) -> Callable[[Handler], Handler]:
    return lambda handler: _CUSTOM.setdefault(operation, handler)


def gateway_routes() -> Iterator[web.RouteDef]:
    for operation in OPERATIONS.values():
        if operation.routing is Routing.BY_ID:
            yield route(operation, _by_id(operation))
        elif operation.routing is Routing.CUSTOM:
            yield route(operation, _CUSTOM[operation])


def changed(body: bytes, **fields: Any) -> bytes:
    """Fields that this version does not know stay, for the node to judge."""
    return to_json(from_json(body) | fields)


def for_lease(request: web.Request, body: bytes) -> tuple[Node, NodeCall]:
    node, own_id = request.app[GATEWAY].nodes.holding(parse(wire.LeaseRequest, body).lease_id)
    return node, NodeCall("POST", request.path, changed(body, lease_id=own_id), key_header(request))


def granted(request: web.Request, reply: NodeReply) -> web.Response:
    fields = reply.checked()
    for lease in fields.get("leases", [fields]):
        if lease.get("url"):
            id_and_secret = lease["url"].partition("/hosted/")[2]
            lease["url"] = f"{base_url(request)}/hosted/{reply.node.public_id(id_and_secret)}"
    return respond(fields)


def _by_id(operation: Operation[Any, Any]) -> Handler:
    async def forward(request: web.Request) -> web.StreamResponse:
        gateway, upload_faults = request.app[GATEWAY], list[PoolError]()
        if operation.method == "POST":
            node, call = for_lease(request, await read_body(request))
        else:
            node, call = await _from_url(operation, request, upload_faults)

        async def send() -> web.StreamResponse:
            if operation.repeat is Repeat.GRANT:
                return granted(request, await gateway.link.ask(node, call))
            return await gateway.link.pass_on(request, node, call)

        if operation.repeat is Repeat.RESTARTABLE:
            return await gateway.wait_out(request, send)
        try:
            return await send()
        except NoAnswer as error:
            if operation.repeat is Repeat.SAFE:
                raise
            raise (upload_faults[0] if upload_faults else after_effect(error, call)) from None

    return forward


async def _from_url(
    operation: Operation[Any, Any], request: web.Request, faults: list[PoolError]
) -> tuple[Node, NodeCall]:
    nodes, asked = request.app[GATEWAY].nodes, await read_request(operation, request)
    if isinstance(asked, wire.LeaseRequest):
        name, (node, own_id) = "lease_id", nodes.holding(asked.lease_id)
    else:
        name, (node, own_id) = "evaluation_id", nodes.holding(asked.evaluation_id, FileNotFound)
    path = operation.path.format(**{name: quote(own_id, safe="")})
    part = {"Range": request.headers["Range"]} if "Range" in request.headers else {}

    async def pieces() -> AsyncIterator[bytes]:
        try:
            async for piece in body_pieces(request, UPLOADS):
                yield piece
        except PoolError as error:  # aiohttp reports it as a broken connection.
            faults.append(error)
            raise

    url = f"{path}?{urlencode({**request.query, name: own_id})}"
    body = pieces() if operation.method == "PUT" else None
    return node, NodeCall(operation.method, url, body, key_header(request) | part)
