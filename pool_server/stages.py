"""Splits the time that one request waits for its leases among the stages of that wait."""

import contextlib
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal

from pool_protocol.fields import MAX_SECONDS

Stage = Literal["queue", "pull", "setup", "start"]
QUEUED_HEADER = "X-Swe-Pool-Queued"
"""The seconds that a request spent in the gateway which sends it."""
_in_gateway: ContextVar[float | None] = ContextVar("in_gateway", default=None)


class Stopwatch:
    """It charges each moment to one stage: the innermost `stage` block, or else `start`."""

    def __init__(self) -> None:
        self._stage: Stage = "start"
        self._since = time.monotonic()
        queued = _in_gateway.get() or 0
        self.seconds: dict[Stage, float] = {"queue": queued, "pull": 0, "setup": 0, "start": 0}

    def switch(self, to: Stage) -> Stage:
        now, before = time.monotonic(), self._stage
        self.seconds[before] += now - self._since
        self._stage, self._since = to, now
        return before

    def read(self, in_scripts: float = 0) -> dict[Stage, float]:
        """`in_scripts` is the part of a container's start that the task's own scripts took."""
        self.switch(self._stage)
        setup, start = self.seconds["setup"], self.seconds["start"]
        moved = min(in_scripts, start)  # A warm container ran them before the request came.
        return self.seconds | {"setup": setup + moved, "start": start - moved}


_running: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextlib.contextmanager
def stopwatch() -> Iterator[Stopwatch]:
    token = _running.set(watch := Stopwatch())
    try:
        yield watch
    finally:
        _running.reset(token)


@contextlib.contextmanager
def stage(name: Stage) -> Iterator[None]:
    watch = _running.get() or Stopwatch()
    before = watch.switch(name)
    try:
        yield
    finally:
        watch.switch(before)


def note_gateway(header: str | None) -> None:
    """Take in this request's `QUEUED_HEADER`. One that is no duration is ignored."""
    seconds = math.nan
    if header:
        with contextlib.suppress(ValueError):
            seconds = float(header)
    _in_gateway.set(seconds if 0 <= seconds <= MAX_SECONDS else None)


def placed_by_a_gateway() -> bool:
    return _in_gateway.get() is not None
