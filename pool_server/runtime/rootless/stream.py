"""A process's standard streams, as FIFOs that the container's first process opens for it."""

import asyncio
import contextlib
import os
import secrets
from collections import deque
from collections.abc import Callable
from pathlib import Path

from pool_server.runtime import STDERR, STDOUT

_STDIN, _STATUS = 0, 3
_SUFFIXES = {_STDIN: "in", STDOUT: "out", STDERR: "err", _STATUS: "status"}
_PIECE = 1 << 16
_HIGH_WATER = 1 << 20
_KILLED = 137
_LINGER = 2
"""Seconds for which a job that the process has left may keep the stream from ending."""


class Fifos:
    """Making them blocks. If they are dropped, they close."""

    def __init__(self, folder: Path) -> None:
        self.descriptors: dict[int, int] = {}
        self._folder, self._name = folder, secrets.token_hex(8)
        for kind, path in self._paths().items():
            os.mkfifo(path)
            mode = os.O_RDWR if kind == _STDIN else os.O_RDONLY
            self.descriptors[kind] = os.open(path, mode | os.O_NONBLOCK | os.O_NOFOLLOW)
            os.fchmod(self.descriptors[kind], 0o666)  # Any user may open its own /dev/stdout.
        requests = os.open(folder / "requests", os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            with contextlib.suppress(BlockingIOError):  # The agent has jammed it: no answer comes.
                os.write(requests, f"\n{self._name}\n".encode())
        finally:
            os.close(requests)

    def __del__(self) -> None:
        self.close()

    def unlink(self) -> None:
        for path in self._paths().values() if self._name else ():
            with contextlib.suppress(OSError):
                path.unlink()
        self._name = ""

    def close(self) -> None:
        self.unlink()
        while self.descriptors:
            os.close(self.descriptors.popitem()[1])

    def _paths(self) -> dict[int, Path]:
        return {kind: self._folder / f"{self._name}.{end}" for kind, end in _SUFFIXES.items()}


class FifoStream:
    """Implements `Stream`."""

    def __init__(self, fifos: Fifos, on_close: Callable[["FifoStream"], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._fifos, self._on_close = fifos, on_close
        self._open = {STDOUT, STDERR, _STATUS}
        self._pieces: deque[tuple[int, bytes]] = deque()
        self._buffered = 0
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._notes = b""
        self._status: int | None = None
        self.closed = False
        self._listen()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while rest and not self.closed:
                try:
                    rest = rest[os.write(self._fifos.descriptors[_STDIN], rest) :]
                except BlockingIOError:
                    self._writable.clear()
                    self._loop.add_writer(self._fifos.descriptors[_STDIN], self._has_room)
                    await self._writable.wait()

    async def read(self) -> tuple[int, bytes] | None:
        while not self._pieces:
            if not self._open:
                return None
            self._readable.clear()
            await self._readable.wait()
        piece, was_full = self._pieces.popleft(), self._buffered >= _HIGH_WATER
        self._buffered -= len(piece[1])
        if was_full and self._buffered < _HIGH_WATER:
            self._listen()
        return piece

    async def exit_status(self) -> int | None:
        return self._status

    def close(self) -> None:
        if self._fifos.descriptors:
            while self._open:
                self._loop.remove_reader(self._fifos.descriptors[self._open.pop()])
            self._has_room()
            self._fifos.close()
            self.closed = True
            self._readable.set()
            self._on_close(self)

    def killed(self) -> None:
        """For when the container has ended. What the process wrote can still be read."""
        for kind in sorted(self._open):
            self._take(kind)
        self._status = _KILLED if self._status is None else self._status
        self.close()

    def _listen(self) -> None:
        for kind in self._open:
            self._loop.add_reader(self._fifos.descriptors[kind], self._take, kind)

    def _has_room(self) -> None:
        self._loop.remove_writer(self._fifos.descriptors[_STDIN])
        self._writable.set()

    def _take(self, kind: int) -> None:
        try:
            data = os.read(self._fifos.descriptors[kind], _PIECE)
        except BlockingIOError:
            return
        if not data:
            self._ended(kind)
        elif kind == _STATUS:
            self._fifos.unlink()  # The first note says that they are open.
            self._notes = (self._notes + data)[-4:]
        else:
            self._pieces.append((kind, data))
            self._buffered += len(data)
            self._readable.set()
            for each in self._open - {_STATUS} if self._buffered >= _HIGH_WATER else ():
                self._loop.remove_reader(self._fifos.descriptors[each])

    def _ended(self, kind: int) -> None:
        self._open.remove(kind)
        self._loop.remove_reader(self._fifos.descriptors[kind])
        if kind == _STATUS:
            # With no status, what was to report it has been killed too.
            self._status = int(self._notes) if self._notes.strip().isdigit() else _KILLED
            self.closed = True
            self._has_room()
            self._loop.call_later(_LINGER, self._cut)
        if not self._open:
            self.close()

    def _cut(self) -> None:
        if self._open:
            self.killed()
