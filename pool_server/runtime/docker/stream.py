"""An exec's streams on asyncio. docker-py's own takes a thread and can lose the first output."""

import asyncio
import struct
from typing import Any, cast

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime.docker.engine import Engine, Lane, Refusal

_FRAME_HEADER = struct.Struct(">BxxxL")
_HIGH_WATER = 1 << 20
_START_BODY = b'{"Detach":false,"Tty":false}'


class Hijacked(asyncio.Protocol):
    """A POST whose connection becomes the standard streams of a process."""

    _transport: asyncio.Transport

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._reader = asyncio.StreamReader(_HIGH_WATER // 2)  # It pauses at twice its limit.
        self._frame_stream = self._frame_left = 0
        self._writable = asyncio.Event()
        self._writable.set()
        self.closed = False

    async def open(self, path: str, body: bytes = b"") -> None:
        try:
            async with asyncio.timeout(Lane.QUICK.value[1]):
                await self._connect()
                await self._upgrade(path, body)
        except BaseException as error:
            self.close()
            if isinstance(error, asyncio.IncompleteReadError):
                raise self._engine.unreachable(ConnectionResetError("it hung up")) from error
            if isinstance(error, OSError):
                raise self._engine.unreachable(error) from error
            raise

    async def write(self, data: bytes) -> None:
        if not self.closed and not self._transport.is_closing():
            self._transport.write(data)
            await self._writable.wait()

    async def read(self) -> tuple[int, bytes] | None:
        while not self._frame_left:
            try:
                header = await self._reader.readexactly(_FRAME_HEADER.size)
            except asyncio.IncompleteReadError:
                return None
            self._frame_stream, self._frame_left = _FRAME_HEADER.unpack(header)
        data = await self._reader.read(self._frame_left)
        self._frame_left -= len(data)
        return (self._frame_stream, data) if data else None

    def close(self) -> None:
        if hasattr(self, "_transport"):
            self._transport.abort()
        self.connection_lost(None)

    async def _connect(self) -> None:
        loop, at = asyncio.get_running_loop(), self._engine.endpoint
        if at.path:
            await loop.create_unix_connection(lambda: self, at.path)
        else:
            await loop.create_connection(lambda: self, at.host, at.port, ssl=at.tls)

    async def _upgrade(self, path: str, body: bytes) -> None:
        head = (
            f"POST /v{self._engine.api_version}/{path} HTTP/1.1\r\n"
            "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        await self.write(head.encode() + body)
        reply = await self._reader.readuntil(b"\r\n\r\n")
        if (status := int(reply.split()[1])) not in (101, 200):
            self.close()  # Then `read` gives what has arrived, and waits for no more.
            raise Refusal(status, (await self._reader.read()).decode(errors="replace").strip())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._reader.set_transport(transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._reader.feed_eof()  # Not `exc`, which would discard output that is still unread.
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


class ExecStream(Hijacked):
    """Implements `Stream`."""

    def __init__(self, engine: Engine, exec_id: str) -> None:
        super().__init__(engine)
        self._exec_id = exec_id

    async def start(self) -> None:
        await self.open(f"exec/{self._exec_id}/start", _START_BODY)

    async def exit_status(self) -> int | None:
        # The engine can end the stream a moment before it records the status.
        for pause in (0, 0.02, 0.1, 0.3, 1):
            await asyncio.sleep(pause)
            try:
                state: dict[str, Any] = await self._engine.call(
                    Lane.QUICK, lambda api: api.exec_inspect(self._exec_id)
                )
            except EngineUnavailable:
                return None
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
        return None
