"""How long to wait for a container in which an agent may have replaced or stopped any program."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")
SECONDS = 30
# Bytes a second. Reading a cold tree of small files is the slowest honest work.
_SLOWEST_READ, _SLOWEST_WRITE = 128 << 10, 2 << 20


class Patience:
    """Only waiting for the container uses it up, so a slow caller is not taken for a hang."""

    def __init__(self) -> None:
        self._left: float = SECONDS

    async def wait_for(self, step: Awaitable[T]) -> T:
        """Raises `TimeoutError` once it has run out."""
        began = time.monotonic()
        async with asyncio.timeout(self._left):
            result = await step
        self._left -= time.monotonic() - began
        return result

    def sent(self, size: int) -> None:
        """This time adds up, since input is used only after all of it has arrived."""
        self._left += size / _SLOWEST_WRITE

    def received(self, size: int) -> None:
        """Output wins time back, but stores none up."""
        self._left = min(self._left + size / _SLOWEST_READ, max(self._left, SECONDS))
