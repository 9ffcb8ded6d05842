"""Finds a running command by its call's key, for a caller who no longer wants it."""

import asyncio
import contextlib
from collections.abc import Iterator

_EARLY_CANCELS = 4096
_DEATH_SECONDS = 30


class Cancels:
    def __init__(self) -> None:
        self._running: dict[tuple[str, str], tuple[asyncio.Event, asyncio.Event]] = {}
        self._early: dict[tuple[str, str], None] = {}
        """A cancel can overtake its command on the way here."""

    @contextlib.contextmanager
    def watching(self, lease_id: str, key: str | None) -> Iterator[asyncio.Event | None]:
        """Gives the event that a cancel sets. A call with no key cannot be cancelled."""
        if key is None:
            yield None
            return
        cancelled, ended = self._running[lease_id, key] = asyncio.Event(), asyncio.Event()
        if (lease_id, key) in self._early:
            cancelled.set()
        try:
            yield cancelled
        finally:
            del self._running[lease_id, key]
            ended.set()

    async def cancel(self, lease_id: str, key: str) -> None:
        """Returns once the command has ended."""
        self._early[lease_id, key] = None
        if len(self._early) > _EARLY_CANCELS:
            del self._early[next(iter(self._early))]
        if events := self._running.get((lease_id, key)):
            cancelled, ended = events
            cancelled.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _DEATH_SECONDS)
