"""Connections to a container's port, carried by streams, so that no route to it is needed.

Opening a stream costs as much as `docker exec`, so streams are reused. Connections never are:
a server may drop a kept one just as a request goes out, and a request must not be sent twice.
"""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import aiohttp
from aiohttp import hdrs
from aiohttp.client_proto import ResponseHandler

from pool_protocol.errors import PoolError
from pool_server.background import Background
from pool_server.runtime import STDOUT, Stream
from pool_server.sandbox.programs import program

MAX_TUNNELS = 32
_IDLE_TUNNELS = 4
_LINGER = 1
"""Seconds that a server gets to close its end after we have closed ours."""
_PIECE = 1 << 18

OpenStream = Callable[[Sequence[str]], Awaitable[Stream]]


class NotListening(PoolError):
    code, status = "upstream_unreachable", 502


class MarkFinder:
    """Passes bytes on until a mark, however the pieces are cut."""

    def __init__(self, mark: bytes) -> None:
        """The mark's first byte must not occur in it again."""
        self._mark = mark
        self._held = b""
        self.found = False

    def feed(self, piece: bytes) -> bytes:
        data, mark, _ = (self._held + piece).partition(self._mark)
        self.found, self._held = bool(mark), b""
        start = data.rfind(self._mark[:1], -len(self._mark))
        if not mark and start >= 0 and self._mark.startswith(data[start:]):
            data, self._held = data[:start], data[start:]
        return data


class _Tunnel:
    """One stream to tunnel.sh, which explains what they say to each other."""

    def __init__(self, stream: Stream, mark: str) -> None:
        self.stream = stream
        self._mark = b"\xff" + mark.encode()
        self._early = b""

    async def connect(self, raw: bool) -> bool | None:
        """Whether the port took the connection. None if the stream has ended."""
        await self.stream.write(b"raw\n" if raw else b"framed\n")
        answer = await self._read()
        self._early = answer[1:]
        return answer.startswith(b"+") if answer else None

    async def send(self, reader: asyncio.StreamReader, raw: bool) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(_PIECE):
                await self.stream.write(data if raw else b"%d\n%b" % (len(data), data))

    async def receive(self, writer: asyncio.StreamWriter, raw: bool) -> bool:
        """Returns whether the stream can carry another connection."""
        finder = MarkFinder(self._mark)
        try:
            while not finder.found and (data := await self._read()):
                if data := data if raw else finder.feed(data):
                    if writer.is_closing():
                        break
                    writer.write(data)
                    await writer.drain()
        except ConnectionError:
            return False
        finally:
            writer.close()
        return finder.found

    async def _read(self) -> bytes:
        data, self._early = self._early, b""
        while not data and (piece := await self.stream.read()):
            data = piece[1] if piece[0] == STDOUT else b""
        return data


class Tunnels(aiohttp.BaseConnector):
    """Whatever host a request names, it reaches this one port of this one container."""

    def __init__(self, open_stream: OpenStream, port: int) -> None:
        super().__init__(force_close=True, limit=MAX_TUNNELS)
        self._open_stream = open_stream
        self._port = port
        self._idle: list[_Tunnel] = []
        self._carriers = Background()

    async def shut(self) -> None:
        await self.close()
        await self._carriers.stop()
        while self._idle:
            self._idle.pop().stream.close()

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: Any
    ) -> ResponseHandler:
        # A socket's message may end in what looks like the start of a mark, and cannot wait.
        raw = hdrs.UPGRADE in req.headers
        tunnel = await self._connect(raw)
        try:
            ours, theirs = socket.socketpair()
        except OSError:
            tunnel.stream.close()
            raise
        self._carriers.spawn(self._carry(tunnel, ours, raw))
        loop = asyncio.get_running_loop()
        _, protocol = await loop.create_unix_connection(self._factory, sock=theirs)
        return protocol

    async def _connect(self, raw: bool) -> _Tunnel:
        while True:
            reused = bool(self._idle)
            tunnel = self._idle.pop() if reused else await self._open()
            try:
                connected = await tunnel.connect(raw)
            except BaseException:
                tunnel.stream.close()
                raise
            if connected:
                return tunnel
            if connected is False:
                self._put_back(tunnel)
                raise NotListening(f"nothing listens on port {self._port} of the container")
            tunnel.stream.close()
            if not reused:
                raise NotListening("the container cannot open a connection: are its pids full?")

    async def _open(self) -> _Tunnel:
        mark = secrets.token_hex(16)
        argv = ("bash", "--norc", "-pc", program("tunnel"), "tunnel", str(self._port), mark)
        return _Tunnel(await self._open_stream(argv), mark)

    async def _carry(self, tunnel: _Tunnel, ours: socket.socket, raw: bool) -> None:
        reusable = False
        try:
            reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_PIECE)
            sending = asyncio.create_task(tunnel.send(reader, raw))
            receiving = asyncio.create_task(tunnel.receive(writer, raw))
            try:
                await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
                _, late = await asyncio.wait([sending, receiving], timeout=_LINGER)
                if not late and receiving.result():
                    await tunnel.stream.write(b"0\n")
                    reusable = True
            finally:
                sending.cancel()
                receiving.cancel()
                writer.close()
        finally:
            if reusable:
                self._put_back(tunnel)
            else:
                tunnel.stream.close()

    def _put_back(self, tunnel: _Tunnel) -> None:
        if self.closed or len(self._idle) >= _IDLE_TUNNELS:
            tunnel.stream.close()
        else:
            self._idle.append(tunnel)
