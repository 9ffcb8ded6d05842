"""HTTP to the nodes. Every failure says whether the node may have got the request."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from pydantic_core import from_json, to_json
from yarl import URL

from pool_protocol.errors import ERRORS_BY_CODE, EngineUnavailable, PoolError
from pool_protocol.operations import JSON
from pool_protocol.sockets import connector
from pool_server.api.middleware import REPLY_BEGUN
from pool_server.config.gateway import GatewaySettings
from pool_server.gateway.nodes import Node

CONNECT_TIMEOUT = 5
KEY = "Idempotency-Key"
_SMALL = 1 << 18
_LONGEST_READ = 256 << 20
_PASSED_BACK = (
    hdrs.CONTENT_TYPE,
    hdrs.CONTENT_RANGE,
    hdrs.RETRY_AFTER,
    hdrs.CACHE_CONTROL,
    "X-Content-Type-Options",
)


class NoAnswer(EngineUnavailable):
    def __init__(self, message: str, *, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent
        """Whether the node may have acted on the request."""


@dataclass(slots=True)
class NodeCall:
    method: str
    path: str
    """With its query, already percent-encoded."""
    body: bytes | AsyncIterable[bytes] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    movable: bool = False
    """Whether another node could do it, so that it is dropped when this one's engine fails."""


@dataclass(slots=True)
class NodeReply:
    node: Node
    status: int
    fields: dict[str, Any]
    retry_after: float | None = None

    @property
    def error(self) -> PoolError | None:
        if self.status < 300:
            return None
        kind = ERRORS_BY_CODE.get(str(self.fields.get("code")), PoolError)
        return kind(f"{self.fields.get('error')} (node {self.node.url})", self.retry_after)

    def checked(self) -> dict[str, Any]:
        """The fields, with ids that name the node."""
        if error := self.error:
            raise error
        self.node.publish(self.fields)
        return self.fields


class Link:
    def __init__(self, settings: GatewaySettings) -> None:
        token = settings.node_token or settings.token
        self.credentials: dict[str, str] = (
            {hdrs.AUTHORIZATION: f"Bearer {token.get_secret_value().strip()}"} if token else {}
        )
        self.session = aiohttp.ClientSession(
            connector=connector(keepalive_timeout=60),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT),
            auto_decompress=False,
        )

    async def ask(self, node: Node, call: NodeCall) -> NodeReply:
        """For a reply that is small enough to be read whole."""
        async with self._exchange(node, call) as response:
            fields = await read_fields(response, _LONGEST_READ)
            if not fields:
                raise _foreign(node, response)
            seconds = response.headers.get(hdrs.RETRY_AFTER, "")
            return NodeReply(
                node, response.status, fields, int(seconds) if seconds.isdigit() else None
            )

    async def pass_on(self, request: web.Request, node: Node, call: NodeCall) -> web.StreamResponse:
        """Give the node's reply to the caller as it comes."""
        async with self._exchange(node, call) as theirs:
            headers = {
                name: theirs.headers[name] for name in _PASSED_BACK if name in theirs.headers
            }
            if theirs.content_length is not None and theirs.content_length <= _SMALL:
                return web.Response(status=theirs.status, body=await theirs.read(), headers=headers)
            ours = web.StreamResponse(status=theirs.status, headers=headers)
            ours.content_length = theirs.content_length
            request[REPLY_BEGUN] = True
            await _to_caller(ours.prepare(request))
            while piece := await theirs.content.readany():
                await _to_caller(ours.write(piece))
            return ours

    @contextlib.asynccontextmanager
    async def _exchange(self, node: Node, call: NodeCall) -> AsyncIterator[aiohttp.ClientResponse]:
        if node.stranger:
            raise NoAnswer(node.stranger, sent=False)
        body: Any = call.body
        if isinstance(body, bytes) and len(body) > _SMALL:
            body = io.BytesIO(body)  # Sent in pieces, which lets other calls through.
        try:
            async with (
                node.watching(movable=call.movable),
                self.session.request(
                    call.method,
                    URL(node.url + call.path, encoded=True),
                    data=body,
                    headers={hdrs.CONTENT_TYPE: JSON, **call.headers, **self.credentials},
                    allow_redirects=False,
                    middlewares=(_once,) if call.method == hdrs.METH_PUT else None,
                ) as response,
            ):
                if response.status in (401, 403):
                    raise NoAnswer(await _turned_away(node, response), sent=False)
                if response.status >= 500 and response.content_type != JSON:
                    raise _foreign(node, response)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise no_answer(node, error) from None


def no_answer(node: Node, error: Exception) -> NoAnswer:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        cause = getattr(error, "strerror", None) or "timed out"
        return NoAnswer(
            f"cannot connect to the node {node.url} ({cause}): is `swe-pool serve` running there?",
            sent=False,
        )
    what = "does not answer" if isinstance(error, TimeoutError) else "broke off the connection"
    return NoAnswer(f"the node {node.url} {what}", sent=True)


async def read_fields(response: aiohttp.ClientResponse, limit: int) -> dict[str, Any]:
    """Empty for anything but a JSON object of at most `limit` bytes."""
    body = bytearray()
    while len(body) <= limit and (piece := await response.content.readany()):
        body += piece
    try:
        fields = from_json(body)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}


def post(path: str, **fields: Any) -> NodeCall:
    return NodeCall(hdrs.METH_POST, path, to_json(fields))


async def _turned_away(node: Node, response: aiohttp.ClientResponse) -> str:
    """Reworded, or the caller would blame its own token for the gateway's."""
    reason = (await read_fields(response, _SMALL)).get("error", f"HTTP {response.status}")
    return (
        f"the node {node.url} turns this gateway away ({reason}): give the gateway the node's "
        "token as SWE_POOL_NODE_TOKEN, or add the gateway's address to the node's --allow-from"
    )


def _foreign(node: Node, response: aiohttp.ClientResponse) -> NoAnswer:
    return NoAnswer(
        f"the node {node.url} answered with HTTP {response.status}, and not as a swe-pool does",
        sent=True,
    )


async def _to_caller(write: Awaitable[object]) -> None:
    try:
        await write
    except ConnectionError as error:  # The caller left. Do not report that as the node's fault.
        raise asyncio.CancelledError from error


async def _once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a PUT whose connection broke, with whatever is left of a streamed body."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientPayloadError(str(error)) from error
