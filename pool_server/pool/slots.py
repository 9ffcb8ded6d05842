"""The cap on containers, and the queue for it. A slot is counted before its container exists."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pool_protocol.errors import PoolError, PoolFull
from pool_server import metrics, stages
from pool_server.pool.gate import Urgency

# A request that only waits for removals already under way is given this long, whatever its `wait`.
REMOVAL_WAIT = 30


@dataclass(eq=False, slots=True)
class _Waiter:
    count: int
    granted: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Slots:
    """By urgency, and then first come, first served. Several slots come all at once."""

    def __init__(self, capacity: int, max_queue: int) -> None:
        self.capacity = capacity
        self.used = 0
        self.leaving = 0
        """Used slots whose containers are being removed."""
        self.on_shortage: Callable[[], None] = lambda: None
        self._max_queue = max_queue
        # Dicts keep their order, and let a waiter leave from the middle.
        self._queues: list[dict[_Waiter, None]] = [{} for _ in Urgency]
        self.wanted = 0

    @property
    def free(self) -> int:
        return self.capacity - self.used

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues))

    @property
    def unclaimed(self) -> int:
        """The slots that are free or about to be, less those that the queue wants."""
        return self.free + self.leaving - self.wanted

    @property
    def shortage(self) -> int:
        return -self.unclaimed if self.wanted else 0

    def try_take(self, count: int, urgency: Urgency = Urgency.SPARE) -> bool:
        if any(self._queues[: urgency + 1]) or count > max(self.free, 0):
            return False
        self.used += count
        return True

    async def take(self, count: int, wait: float, urgency: Urgency) -> None:
        began = time.monotonic()
        try:
            if not self.try_take(count, urgency):
                with stages.stage("queue"):
                    await self._queue(count, wait, self._queues[urgency])
        finally:
            kind = "evaluation" if urgency is Urgency.EVALUATION else "rollout"
            metrics.QUEUE_SECONDS.labels(kind).observe(time.monotonic() - began)

    def occupy(self) -> None:
        """Count a container that exists already, even beyond the cap."""
        self.used += 1

    def release(self, count: int = 1) -> None:
        self.used -= count
        self._serve()

    def turn_away(self, error: PoolError, *, evaluations_too: bool) -> None:
        for queue in self._queues[Urgency.EVALUATION if evaluations_too else Urgency.FORK :]:
            for waiter in list(queue):
                self._leave(waiter, queue)
                waiter.granted.set_exception(error)

    async def _queue(self, count: int, wait: float, queue: dict[_Waiter, None]) -> None:
        if count > self.capacity:
            raise PoolFull(
                f"{count} containers can never fit in this pool's {self.capacity}: ask for fewer, "
                "or raise --max-containers-per-node"
            )
        waiter = _Waiter(count)
        queue[waiter] = None
        self.wanted += count
        try:
            self.on_shortage()
            if self.shortage <= 0:
                wait = max(wait, REMOVAL_WAIT)
            elif len(queue) > self._max_queue:
                raise PoolFull(f"the pool is full, and so is its queue of {self._max_queue}")
            await asyncio.wait([waiter.granted], timeout=wait)
            if not waiter.granted.done():
                raise PoolFull(
                    f"no room after {wait:g} s, with {self.used} of {self.capacity} slots in use: "
                    "wait longer, close leases, or raise --max-containers-per-node"
                )
        except BaseException:
            if not waiter.granted.done():
                self._leave(waiter, queue)
                self._serve()  # It may have been holding up smaller requests.
            elif not waiter.granted.exception():
                self.release(count)  # Granted in the moment that its caller left.
            raise
        waiter.granted.result()

    def _leave(self, waiter: _Waiter, queue: dict[_Waiter, None]) -> None:
        del queue[waiter]
        self.wanted -= waiter.count

    def _serve(self) -> None:
        while queue := next(filter(None, self._queues), None):
            waiter = next(iter(queue))
            if waiter.count > self.free:
                return
            self._leave(waiter, queue)
            self.used += waiter.count
            waiter.granted.set_result(None)
