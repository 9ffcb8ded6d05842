"""Bounds on what callers can tie up with bodies that they do not finish, or do not read."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import hdrs, web

from pool_protocol.errors import TooLarge

STALL_SECONDS = 30.0
"""A transfer that makes no progress for this long is dropped."""
_LARGEST_BODIES_AT_ONCE = 4
_SMALL = 128 << 10


class Intake:
    """Room for the large bodies that are being read. The others wait in their sockets."""

    def __init__(self, largest: int, flag: str) -> None:
        self.largest, self._flag = largest, flag
        self._room = _LARGEST_BODIES_AT_ONCE * largest
        self._freed = asyncio.Event()

    def require_fit(self, size: int) -> None:
        if size > self.largest:
            raise TooLarge(
                f"the body is past this pool's limit of {self.largest} bytes ({self._flag})"
            )

    @contextlib.asynccontextmanager
    async def room_for(self, request: web.Request) -> AsyncIterator[None]:
        # All at once: bodies that each held a part could wait for one another for ever.
        size = request.content_length
        if size is None or hdrs.CONTENT_ENCODING in request.headers:
            size = self.largest * request.body_exists
        if size <= _SMALL:
            size = 0
        while size > self._room:
            await self._freed.wait()
        self._room -= size
        try:
            yield
        finally:
            if size:
                self._room += size
                self._freed.set()
                self._freed.clear()


BODIES = web.AppKey("bodies", Intake)
"""Those that are held in memory."""
UPLOADS = web.AppKey("uploads", Intake)
"""Those that are held in a temporary file."""


@contextlib.asynccontextmanager
async def progress(request: web.Request) -> AsyncIterator[None]:
    """For one read or write. If it stalls, the call ends as if its caller had hung up."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            yield
    except TimeoutError:
        if request.transport:
            request.transport.abort()
        raise ConnectionResetError(f"no progress for {STALL_SECONDS:g} s") from None
