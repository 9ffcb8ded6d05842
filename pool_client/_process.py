"""A process that runs in a leased container while its caller talks to it."""

import base64
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from pool_client._transport import Transport
from pool_protocol import operations as op
from pool_protocol.errors import OutcomeUnknown
from pool_protocol.operations import Operation, R
from pool_protocol.processes import MAX_WRITE, POLL_SECONDS, Chunk, ProcessInfo

if TYPE_CHECKING:
    from pool_client._box import Box


class Process:
    """It comes from `Box.start`, `process` or `processes`. Dropping it leaves it running."""

    def __init__(self, transport: Transport, box: "Box", info: ProcessInfo) -> None:
        self._transport = transport
        self._box = box  # An opened box that nothing holds would end its lease.
        self._lease_id = box.lease_id
        self.id = info.id
        self.pid = info.pid
        self.info = info
        """As of the last read, `wait` or `refresh`."""

    def __repr__(self) -> str:
        return f"Process({self.id!r}, pid={self.pid})"

    async def output(self, offset: int = 0) -> AsyncGenerator[bytes]:
        """Both streams as they come, from `offset` until the process ends."""
        while chunks := await self._next(offset):
            offset = _end(chunks)
            yield b"".join(chunk.data for chunk in chunks)

    async def chunks(self, offset: int = 0) -> AsyncGenerator[Chunk]:
        """As `output`, with each piece's stream and offset."""
        while chunks := await self._next(offset):
            offset = _end(chunks)
            for chunk in chunks:
                yield chunk

    async def wait(self) -> int:
        """The exit status: 128 + N after signal N, and -1 after its timeout."""
        while self.info.running:
            await self._read(wait=POLL_SECONDS)
        return self._returncode()

    async def refresh(self) -> ProcessInfo:
        """Ask for its state, which `info` then holds."""
        await self._read(wait=0)
        return self.info

    async def write(self, data: bytes | str) -> None:
        """As with a pipe, this waits while the process is behind. Text is written as UTF-8."""
        view = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
        for start in range(0, len(view), MAX_WRITE):
            await self._write(data=base64.b64encode(view[start : start + MAX_WRITE]).decode())

    async def close_stdin(self) -> None:
        """End its input. On a terminal this types Ctrl-D."""
        await self._write(close=True)

    async def signal(self, signal: str | int) -> None:
        """Send "TERM", "SIGTERM" or 15 to its process group. It is no error if it has ended."""
        await self._call(op.SIGNAL_PROCESS, signal=signal)

    async def kill(self) -> None:
        """Kill it and all that it started."""
        await self.signal("KILL")

    async def resize(self, columns: int, rows: int) -> None:
        """Set the size of its terminal."""
        await self._call(op.RESIZE_PROCESS, columns=columns, rows=rows)

    async def _next(self, offset: int) -> list[Chunk]:
        """Empty only at the end."""
        while self.info.running or offset != self.info.output_end:
            if chunks := await self._read(offset=offset, wait=POLL_SECONDS):
                return chunks
        self._returncode()  # Output that was cut off must not pass for the whole.
        return []

    async def _read(self, **fields: Any) -> list[Chunk]:
        reply = await self._call(op.READ_PROCESS, **fields)
        if self.info.running or not reply.process.running:  # Replies may overtake each other.
            self.info = reply.process
        return reply.chunks

    async def _write(self, **fields: Any) -> None:
        while not (await self._call(op.WRITE_PROCESS, **fields)).taken:
            pass

    async def _call(self, operation: Operation[Any, R], **fields: Any) -> R:
        return await self._transport.call(
            operation, lease_id=self._lease_id, process_id=self.id, **fields
        )

    def _returncode(self) -> int:
        if self.info.returncode is None:
            raise OutcomeUnknown(f"the process was ended with no exit status: {self.info.error}")
        return self.info.returncode


def _end(chunks: list[Chunk]) -> int:
    return chunks[-1].offset + len(chunks[-1].data)
