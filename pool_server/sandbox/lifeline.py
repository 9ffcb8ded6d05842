"""The server's end of `attend.sh`: a running job's input, its signals and its terminal's size."""

import asyncio

from pool_server.runtime import Stream

# Bash holds no NUL in a variable, and gives \1 and \177 meanings of its own.
_ESCAPES = ((b"\\", b"\\\\"), (b"\0", b"\\x00"), (b"\1", b"\\x01"), (b"\177", b"\\x7f"))


class Lifeline:
    """A job that has one is killed when its channel closes. Orders after its end do nothing."""

    def __init__(self) -> None:
        self._stream: Stream | None = None
        self.pid = 0
        self.started = asyncio.Event()
        self.has_room = asyncio.Event()
        """Set while no write is waiting in the container for the job to read it."""
        self.has_room.set()

    async def hear(self, mark: list[str], stream: Stream) -> None:
        if mark[0] == "start":
            self._stream, self.pid = stream, int(mark[1])
            self.started.set()
        elif mark[0] == "taken":
            self.has_room.set()
        elif mark[0] == "exited":
            self.let_go()
            await stream.write(b"bye\n")

    def let_go(self) -> None:
        """The stream goes on to serve other jobs."""
        self._stream = None
        self.has_room.set()

    @property
    def attached(self) -> bool:
        return self._stream is not None

    async def write(self, data: bytes) -> None:
        """Wait for `has_room` first."""
        for byte, escape in _ESCAPES:
            data = data.replace(byte, escape)
        if self._stream:
            self.has_room.clear()
            await self._stream.write(b"write %d\n%s" % (len(data), data))

    async def order(self, *words: object) -> None:
        if self._stream:
            await self._stream.write(f"{' '.join(map(str, words))}\n".encode())
