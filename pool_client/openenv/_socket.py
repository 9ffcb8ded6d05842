"""One OpenEnv session. It lives on the background loop, which answers pings whatever blocks."""

import asyncio
import json
import os
from contextlib import AsyncExitStack, suppress
from typing import Any

import aiohttp
from yarl import URL

from pool_client.toolkit import CONNECT_TIMEOUT, Endpoint
from pool_protocol.errors import ERRORS_BY_CODE, PoolError, PoolUnreachable

_LARGEST_MESSAGE = 100 << 20
_HEARTBEAT = 60


class EnvError(PoolError):
    """The environment answered with an error, or the episode is beyond use. It is no reward."""

    def __init__(self, message: str, env_code: str | None = None) -> None:
        super().__init__(message)
        self.env_code = env_code
        """OpenEnv's own code, such as VALIDATION_ERROR."""


class Session:
    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._turn = asyncio.Lock()
        self._parts = AsyncExitStack()
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._replies = asyncio.Queue[str | None]()
        self._lost = False
        self._process = os.getpid()

    @property
    def is_open(self) -> bool:
        """A forked child leaves its parent's socket alone."""
        return self._socket is not None and self._process == os.getpid()

    async def ask(self, kind: str, data: Any = None) -> Any:
        """Only a reset opens a new socket after a lost one: a step would land in a new episode."""
        text = json.dumps({"type": kind} if data is None else {"type": kind, "data": data})
        async with self._turn:
            if self._socket and self._socket.closed and kind == "reset":
                await self._drop()
            if self._socket is None:
                if self._lost and kind != "reset":
                    raise EnvError("the episode ended with its connection: call reset")
                await self._connect()
            try:
                reply = await self._exchange(text)
            except BaseException:
                await self._drop()  # A late reply would answer the next call.
                raise
        if reply.get("type") == "error":
            raise _error(reply.get("data") or {})
        return reply.get("data") or {}

    async def close(self) -> None:
        if self._socket and self.is_open:
            with suppress(ConnectionError):
                await self._socket.send_str('{"type": "close"}')
            await self._drop()

    async def _exchange(self, text: str) -> dict[str, Any]:
        socket, replies = self._socket, self._replies
        assert socket
        try:
            async with asyncio.timeout(self._timeout):
                with suppress(ConnectionError):  # A full server says so and hangs up.
                    await socket.send_str(text)
                answer = await replies.get()
        except TimeoutError:
            raise EnvError(f"no reply within {self._timeout:g} s (message_timeout_s)") from None
        if answer is None:
            raise EnvError(f"the connection closed with {socket.close_code}: call reset")
        with suppress(ValueError):
            if isinstance(reply := json.loads(answer), dict):
                return reply
        raise EnvError(f"the reply is not an OpenEnv message: {answer[:200]!r}")

    async def _connect(self) -> None:
        where = URL(self._endpoint.url).origin()  # The path may hold a secret.
        async with AsyncExitStack() as parts:
            http = aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
                raise_for_status=_raise_a_refusal,
            )
            await parts.enter_async_context(http)
            try:
                async with asyncio.timeout(self._timeout):
                    socket = await http.ws_connect(
                        f"{self._endpoint.url}/ws",
                        headers=self._endpoint.headers,
                        max_msg_size=_LARGEST_MESSAGE,
                        heartbeat=_HEARTBEAT,
                    )
            except (aiohttp.ClientError, TimeoutError) as error:
                cause = getattr(error, "strerror", None) or type(error).__name__
                raise PoolUnreachable(f"cannot open the environment at {where}: {cause}") from None
            self._replies = asyncio.Queue(16)
            parts.callback(asyncio.create_task(_listen(socket, self._replies)).cancel)
            parts.push_async_callback(socket.close)
            self._socket, self._parts, self._lost = socket, parts.pop_all(), False
            self._process = os.getpid()

    async def _drop(self) -> None:
        self._socket, self._lost = None, True
        await self._parts.aclose()


async def _listen(
    socket: aiohttp.ClientWebSocketResponse, replies: asyncio.Queue[str | None]
) -> None:
    async for message in socket:
        if message.type is aiohttp.WSMsgType.TEXT:
            await replies.put(message.data)
    await replies.put(None)


async def _raise_a_refusal(reply: aiohttp.ClientResponse) -> None:
    if reply.status < 400:
        return
    async with reply:
        body = await reply.content.read(1 << 16)
    with suppress(ValueError, LookupError, TypeError):
        refusal = json.loads(body)
        raise ERRORS_BY_CODE.get(refusal["code"], PoolError)(refusal["error"])
    raise EnvError(f"/ws answered with HTTP {reply.status}: is this an environment's base URL?")


def _error(data: dict[str, Any]) -> PoolError:
    message, code = str(data.get("message")), data.get("code")
    if kind := ERRORS_BY_CODE.get(data.get("pool_code", "")):
        return kind(message)
    return EnvError(f"{message} ({code})", code)
