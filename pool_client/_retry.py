"""When a failed call is tried again. Pure: time comes in as numbers."""

import random
from dataclasses import dataclass

from pool_protocol.errors import PoolError, PoolFull, PoolUnreachable

CONNECT_TIMEOUT = 10.0
LONGEST_PAUSE = 5.0
MAX_SILENCES = 3
"""Tries that may run out their deadline before the pool counts as hung."""

# The shared generator is the trainer's: it is seeded, often alike in every worker.
_random = random.SystemRandom()


def jittered(seconds: float) -> float:
    return _random.uniform(seconds / 2, seconds)


@dataclass(frozen=True, slots=True)
class Policy:
    patience: float
    """Seconds of failure to sit out."""
    tries: int = 1
    """Tries to make however long they take."""
    first_pause: float = 0.05


class Retries:
    """The failures of one call."""

    def __init__(self, policy: Policy, wait: float | None) -> None:
        self._policy = policy
        self._wait = policy.patience if wait is None else wait
        self._failures = self._silences = 0
        self._elapsed = 0.0
        self._slow_refusals: list[float] = []
        self.outage = 0.0

    @property
    def wait_left(self) -> float:
        return max(0.0, self._wait - self._elapsed)

    def pause_after(self, error: PoolError, took: float, silent: bool) -> float | None:
        """Seconds to sleep before the next try, or None to give up."""
        self._failures += 1
        self._silences += silent
        self._elapsed += took
        # A long try was at work until it broke: only its end belongs to the outage.
        self.outage += min(took, CONNECT_TIMEOUT)
        if took > CONNECT_TIMEOUT and not isinstance(error, PoolUnreachable):
            # A second slow refusal shows that the first did no work either.
            self._slow_refusals.append(took - CONNECT_TIMEOUT)
        wasted = sum(self._slow_refusals) if len(self._slow_refusals) > 1 else 0
        ceiling = min(LONGEST_PAUSE, self._policy.first_pause * 2 ** min(self._failures - 1, 16))
        asked = error.retry_after or 0.0
        pause = asked + jittered(ceiling)
        if self._failures < self._policy.tries:
            pause = min(pause, max(self._policy.patience, LONGEST_PAUSE))
        else:
            # A full pool has already cost the caller its wait, unless it refused early.
            full = isinstance(error, PoolFull)
            left = self.wait_left if full else self._policy.patience - self.outage - wasted
            if left <= asked or self._silences >= MAX_SILENCES:
                return None
            pause = min(pause, left)
        self._elapsed += pause
        self.outage += pause
        return pause
