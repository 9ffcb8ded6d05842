"""Makes HTTP routes from the table of operations and a handler for each."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator
from importlib.metadata import version
from typing import Any

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from pool_protocol.errors import BadRequest, PoolError
from pool_protocol.operations import DRAIN, JSON, OPERATIONS, Operation, Q, R, Repeat
from pool_server import stages
from pool_server.api import bodies
from pool_server.api.access import needs
from pool_server.api.middleware import note_error
from pool_server.node.node import Node
from pool_server.pool.calls import Encoded

NODE = web.AppKey("node", Node)
VERSION = version("swe-pool")
Handle = Callable[[web.Request, Q], Awaitable[R | web.StreamResponse]]
"""It gives a response of its own where the operation takes or gives something other than JSON."""
_HANDLERS: dict[Operation[Any, Any], Handle[Any, Any]] = {}


def handles(operation: Operation[Q, R]) -> Callable[[Handle[Q, R]], Handle[Q, R]]:
    return lambda handle: _HANDLERS.setdefault(operation, handle)


def route(operation: Operation[Any, Any], handler: Handler) -> web.RouteDef:
    # A HEAD of a file would read all of it.
    options = {"allow_head": operation.gives == JSON} if operation.method == "GET" else {}
    return web.route(operation.method, operation.path, needs(operation.level)(handler), **options)


def node_routes() -> Iterator[web.RouteDef]:
    return (route(operation, _bound(operation)) for operation in OPERATIONS.values())


async def read_request(operation: Operation[Q, Any], request: web.Request) -> Q:
    if operation.method == "POST":
        empty = b"{}" if operation is DRAIN else b""  # It is called by hand, with curl.
        return bodies.parse(operation.request, await bodies.read_body(request) or empty)
    return bodies.parse(operation.request, {**request.query, **request.match_info})


def _bound(operation: Operation[Any, Any]) -> Handler:
    handle = _HANDLERS[operation]

    async def handler(request: web.Request) -> web.StreamResponse:
        asked = await read_request(operation, request)
        if operation.repeat is not Repeat.SAFE and operation.takes == JSON:
            stages.note_gateway(request.headers.get(stages.QUEUED_HEADER))
            return await at_most_once(
                request, operation.repeat, asked, lambda: handle(request, asked)
            )
        reply = await handle(request, asked)
        return reply if isinstance(reply, web.StreamResponse) else bodies.json_response(reply)

    return handler


def base_url(request: web.Request) -> str:
    """The pool as this caller reaches it, also through a gateway or a reverse proxy."""
    forwarded = request.headers.get
    scheme = forwarded(hdrs.X_FORWARDED_PROTO, request.scheme)
    host = forwarded(hdrs.X_FORWARDED_HOST, request.host)
    return f"{scheme}://{host}{forwarded('X-Forwarded-Prefix', '')}"


def idempotency_key(request: web.Request) -> str | None:
    key = request.headers.get("Idempotency-Key") or None
    if key and (len(key) > 256 or not key.isascii()):
        raise BadRequest("Idempotency-Key: must be at most 256 ASCII characters")
    return key


async def at_most_once(
    request: web.Request, repeat: Repeat, asked: BaseModel, work: Callable[[], Awaitable[Any]]
) -> web.StreamResponse:
    async def encoded() -> Encoded:
        return await bodies.encode(await work())

    # Digest the parsed request, so that neither spacing nor a shrinking `wait` matters.
    # Leave out defaults, so that a later release's new fields leave stored digests good.
    fields = asked.model_dump_json(exclude={"wait"}, exclude_defaults=True)
    return await answer_once(request, repeat, request.path + fields, encoded)


async def answer_once(
    request: web.Request, repeat: Repeat, identity: str, work: Callable[[], Awaitable[Encoded]]
) -> web.StreamResponse:
    """A repeat gets the first call's reply or error, unless that error allows another try."""

    async def answer() -> Encoded:
        try:
            return await work()
        except PoolError as error:
            if error.retryable:
                raise
            note_error(error)
            return bodies.encode_error(error)

    digest = hashlib.sha256(identity.encode()).digest()
    del identity  # It may be as large as the request.
    done = await request.app[NODE].calls.run(repeat, idempotency_key(request), digest, answer)
    return await bodies.send(request, done)
