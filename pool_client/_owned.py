"""A lease that belongs to an object, for interfaces that have no block to hold it in."""

import weakref
from contextlib import AbstractAsyncContextManager, suppress

from pool_client import _background
from pool_client._box import Box
from pool_protocol.errors import PoolError


class OwnedLease:
    """It has heartbeats until it is released, or collected, or the process exits."""

    def __init__(self, hold: AbstractAsyncContextManager[Box], box: Box) -> None:
        self.box = box
        self._hold = hold
        self._finalizer = weakref.finalize(self, _release_later, hold)
        self._finalizer.atexit = False  # The background loop releases what is left, and waits.

    @classmethod
    async def take(cls, hold: AbstractAsyncContextManager[Box]) -> "OwnedLease":
        """Call it on the background loop."""
        return cls(hold, await hold.__aenter__())

    async def release(self) -> None:
        """Call it on the background loop, as often as you like."""
        if self._finalizer.detach():
            await _leave(self._hold)


async def _leave(hold: AbstractAsyncContextManager[Box]) -> None:
    await hold.__aexit__(None, None, None)


def _release_later(hold: AbstractAsyncContextManager[Box]) -> None:
    # A finalizer can run on any thread, the background loop's included, so it must not wait.
    with suppress(PoolError, SystemExit):  # The process is exiting.
        _background.release_later(_leave(hold))
