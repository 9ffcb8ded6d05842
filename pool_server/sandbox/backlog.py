"""A live process's recent output, by offset, in bounded memory."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pool_protocol.errors import BadRequest, OutputLost
from pool_protocol.processes import Chunk

StreamName = Literal["stdout", "stderr"]
FIRST_READ_PATIENCE = 2.0
READ_PATIENCE = 30.0
"""For this many seconds after a read, the process waits rather than have unread output dropped."""
_PIECE = 64 << 10
_PIECE_COST = 160
"""What a piece takes besides its bytes. Two streams that alternate make a piece of each byte."""
_READ_BYTES, _READ_PIECES = 1 << 20, 1024


class Budget:
    """A bound on some backlogs together. The largest gives way first, so a flood hurts itself."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.size = 0
        self.members: set[Backlog] = set()

    @property
    def exceeded(self) -> bool:
        return self.size > self._limit

    def make_room(self) -> None:
        if not self.exceeded:
            return
        # Go well below the limit, so that the next write need not sort again.
        target = self._limit - self._limit // 16
        largest_first = sorted(self.members, key=lambda backlog: -backlog.size)
        for unread_too in (False, True):
            for backlog in largest_first:
                backlog.drop(self.size - target, unread_too=unread_too)
                if self.size <= target:
                    return


@dataclass(slots=True)
class _Piece:
    stream: StreamName
    offset: int
    data: bytearray

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


class Backlog:
    def __init__(self, budgets: Sequence[Budget]) -> None:
        self._budgets = budgets
        self._pieces: deque[_Piece] = deque()
        self._read_to = 0
        self._followed_until = time.monotonic() + FIRST_READ_PATIENCE
        self._changed = asyncio.Event()
        self._may_wait = True
        self.size = self.end = 0
        self.closed = False

    @property
    def start(self) -> int:
        return self._pieces[0].offset if self._pieces else self.end

    async def append(self, stream: StreamName, data: bytes) -> None:
        """Past a budget it waits for a reader who follows, and otherwise drops the oldest."""
        for at in range(0, len(data), _PIECE):
            await self._make_room()
            part, last = data[at : at + _PIECE], self._pieces[-1] if self._pieces else None
            if last and last.stream == stream and len(last.data) + len(part) <= _PIECE:
                last.data += part
            else:
                self._pieces.append(_Piece(stream, self.end, bytearray(part)))
                self._grow(_PIECE_COST)
            self._grow(len(part))
            self.end += len(part)
            self._notify()

    async def read(self, offset: int, wait: float) -> list[Chunk]:
        """Asking for an offset says that all before it has arrived."""
        if offset > self.end:
            raise BadRequest(f"offset: the process has written only {self.end} bytes")
        if offset >= self.start:
            self._read_to, self._followed_until = offset, time.monotonic() + wait + READ_PATIENCE
            self._notify()
            await self.until(lambda: self.end > offset or self.closed, wait)
            self._followed_until = time.monotonic() + READ_PATIENCE
        if offset < self.start:
            raise OutputLost(
                f"the output before offset {self.start} is no longer kept, so "
                f"{self.start - offset} bytes are lost: read from there, or write it to a file"
            )
        wanted = []
        for piece in reversed(self._pieces):  # A reader is usually near the end.
            if piece.end <= offset:
                break
            wanted.append(piece)
        chunks: list[Chunk] = []
        while wanted and len(chunks) < _READ_PIECES and wanted[-1].offset < offset + _READ_BYTES:
            piece = wanted.pop()
            begin = max(offset, piece.offset)
            data = bytes(piece.data[begin - piece.offset :])
            chunks.append(Chunk(stream=piece.stream, data=data, offset=begin))
        return chunks

    async def until(self, condition: Callable[[], bool], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()

    def stop_waiting(self) -> None:
        """The process was killed. What is still on its way must not hold up the news of that."""
        self._may_wait = False
        self._notify()

    def close(self) -> None:
        self.closed = True
        self._notify()

    def drop(self, amount: int, *, unread_too: bool) -> None:
        unread_too = unread_too and time.monotonic() >= self._followed_until
        while amount > 0 and self._pieces and (unread_too or self._pieces[0].end <= self._read_to):
            cost = len(self._pieces.popleft().data) + _PIECE_COST
            self._grow(-cost)
            amount -= cost

    def discard(self) -> None:
        """Give all memory back to the budgets."""
        self._pieces.clear()
        self._grow(-self.size)

    async def _make_room(self) -> None:
        while True:
            for budget in self._budgets:
                budget.make_room()
            # With a piece or less unread it goes on, so that other processes cannot starve it.
            behind = self.end - max(self._read_to, self.start) > _PIECE
            if not (behind and self._may_wait and any(each.exceeded for each in self._budgets)):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._changed.wait()

    def _grow(self, amount: int) -> None:
        self.size += amount
        for budget in self._budgets:
            budget.size += amount
            if self.size:
                budget.members.add(self)
            else:
                budget.members.discard(self)

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()
