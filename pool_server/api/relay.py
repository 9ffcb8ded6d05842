"""Passes one request, or one WebSocket, on to another server. It knows nothing of leases."""

import asyncio
import io
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from pool_protocol.errors import PoolError
from pool_server.api.bodies import body_pieces, read_body
from pool_server.api.middleware import REPLY_BEGUN

Headers = CIMultiDict[str]
Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_SOCKETS = web.AppKey("relayed_sockets", WeakSet[web.WebSocketResponse])
_CONNECT_TIMEOUT = 30
_LARGEST_MESSAGE = 100 << 20  # What OpenEnv's client takes.
_LARGEST_REFUSAL = 1 << 16
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection")
) | {"te", "trailer", "transfer-encoding", "upgrade"}
_NOT_PASSED_ON = (hdrs.AUTHORIZATION, hdrs.COOKIE, hdrs.EXPECT, hdrs.HOST, hdrs.ORIGIN, "Referer")


class Unreachable(PoolError):
    """The other server gave no reply, or only part of one."""

    code, status = "upstream_unreachable", 502
    sent = True
    """False if no connection was made, so that the request cannot have had an effect."""


class _Refused(Exception):
    """An answer to a WebSocket handshake that is not the upgrade."""

    def __init__(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        self.reply, self.body = reply, body


def relay_session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    """A session that adds, keeps, unpacks and follows nothing."""
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
        middlewares=[_stop_at_a_refusal],
    )


def close_sockets_on_shutdown(app: web.Application) -> None:
    """Otherwise each relayed socket holds up the server's exit for all of its grace."""
    app[_SOCKETS] = WeakSet()

    async def close(_: web.Application) -> None:
        closes = (each.close(code=WSCloseCode.SERVICE_RESTART) for each in app[_SOCKETS])
        await asyncio.gather(*closes)

    app.on_shutdown.append(close)


async def relay(
    request: web.Request,
    session: aiohttp.ClientSession,
    url: URL,
    *,
    headers: Mapping[str, str] | None = None,
    adjust: Callable[[Headers], None] = lambda _: None,
    silence: float = 900,
) -> web.StreamResponse:
    """The caller's credentials stay here; `headers` are added. `adjust` edits the reply's.

    A socket's caller is pinged after `silence` seconds, and dropped if it does not answer.
    """
    sent = _end_to_end(request.headers)
    for name in _NOT_PASSED_ON:
        sent.popall(name, None)
    sent.update(headers or {})
    try:
        if request.headers.get(hdrs.UPGRADE, "").lower() == "websocket":
            return await _relay_socket(request, session, url, sent, silence)
        return await _relay_call(request, session, url, sent, adjust)
    except _Refused as refused:
        answered = _end_to_end(refused.reply.headers)
        answered.popall(hdrs.CONTENT_LENGTH, None)
        adjust(answered)
        return web.Response(status=refused.reply.status, headers=answered, body=refused.body)
    except (aiohttp.ClientError, TimeoutError) as failure:
        if request.transport is None or request.transport.is_closing():
            raise asyncio.CancelledError from None  # It was the caller who left.
        if isinstance(failure.__cause__, PoolError):  # From reading the caller's body.
            raise failure.__cause__ from None
        # The failure's own text may quote the URL, and a secret with it.
        error = Unreachable(f"the server behind this URL did not answer ({type(failure).__name__})")
        error.sent = not isinstance(
            failure, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
        )
        raise error from None


async def _relay_call(
    request: web.Request,
    session: aiohttp.ClientSession,
    url: URL,
    sent: Headers,
    adjust: Callable[[Headers], None],
) -> web.StreamResponse:
    body: Any = body_pieces(request) if request.body_exists else None
    if sent.popall(hdrs.CONTENT_ENCODING, None):
        # aiohttp unpacks it, and not every server takes a body of unknown length.
        sent.popall(hdrs.CONTENT_LENGTH, None)
        body = io.BytesIO(await read_body(request))
    async with session.request(
        request.method, url, headers=sent, data=body, allow_redirects=False
    ) as reply:
        answered = _end_to_end(reply.headers)
        adjust(answered)
        response = web.StreamResponse(status=reply.status, headers=answered)
        request[REPLY_BEGUN] = True
        await response.prepare(request)
        async for piece in reply.content.iter_any():
            await response.write(piece)
    await response.write_eof()
    return response


async def _relay_socket(
    request: web.Request, session: aiohttp.ClientSession, url: URL, sent: Headers, silence: float
) -> web.StreamResponse:
    offered = ",".join(sent.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())).replace(",", " ").split()
    handshake = {name: value for name, value in sent.items() if not _is_handshake(name)}
    async with session.ws_connect(
        url, headers=handshake, protocols=offered, max_msg_size=_LARGEST_MESSAGE
    ) as far:
        near = web.WebSocketResponse(
            protocols=[far.protocol] if far.protocol else (),
            max_msg_size=request.client_max_size,
            heartbeat=silence,
            compress=False,
        )
        await near.prepare(request)
        request[REPLY_BEGUN] = True
        request.app[_SOCKETS].add(near)
        # A pump each way, since aiohttp answers pings only while somebody receives.
        async with asyncio.TaskGroup() as pumps:
            pumps.create_task(_pump(near, far))
            pumps.create_task(_pump(far, near))
    return near


async def _pump(source: Socket, sink: Socket) -> None:
    try:
        while (message := await source.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
            if isinstance(message.data, str):
                await sink.send_str(message.data)
            else:
                await sink.send_bytes(message.data)
    except ConnectionError:
        return  # The other pump finds the sink closed, and passes its reason on.
    code, reason = _closing(message)
    await sink.close(code=code, message=reason.encode())


def _closing(message: Any) -> tuple[int, str]:
    """A connection that broke must not look like one that was closed in good order."""
    if message.type is WSMsgType.CLOSE:
        return message.data or WSCloseCode.OK, message.extra or ""
    if isinstance(message.data, aiohttp.WebSocketError):
        return message.data.code, "the relay refused a message from the other end"
    return WSCloseCode.INTERNAL_ERROR, "the connection to the other end broke"


async def _stop_at_a_refusal(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` would drop a refusal's body, and follow a redirect to anywhere."""
    reply = await handler(request)
    if hdrs.UPGRADE not in request.headers or reply.status == 101:
        return reply
    async with reply:
        try:
            body = await reply.content.readexactly(_LARGEST_REFUSAL)
        except asyncio.IncompleteReadError as whole:
            body = whole.partial
    raise _Refused(reply, body)


def _end_to_end(headers: CIMultiDictProxy[str]) -> Headers:
    named = ",".join(headers.getall(hdrs.CONNECTION, ())).lower().replace(",", " ").split()
    dropped = _HOP_BY_HOP.union(named)
    return Headers((name, value) for name, value in headers.items() if name.lower() not in dropped)


def _is_handshake(name: str) -> bool:
    return name.lower().startswith(("sec-websocket-", "content-"))
