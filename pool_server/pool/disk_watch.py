"""Holds each container to its disk limit, where no storage driver can be relied on to do it.

Measuring a container is dear, and looking at the whole disk is not. No container can have written
more than the disk has gained, so each is measured only when that gain is half of what it has left.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from pool_protocol.errors import ContainerLost, PoolError
from pool_server import metrics
from pool_server.background import Background, outcome_of
from pool_server.config.node import MIN_DISK, PoolSettings
from pool_server.runtime import Room, Runtime
from pool_server.sandbox.sandbox import FilledTheNode, OutOfDisk

log = structlog.get_logger()
TICK = 0.1
_IDLE_TICK = 1
_MEASURES_AT_ONCE = 16
_NOTHING_LEFT = 16 << 20
_REMOVED = "the container and its files were removed"


@dataclass(eq=False)
class Account:
    name: str
    limit: int
    is_busy: Callable[[], bool]
    end: Callable[[ContainerLost], None]
    """Tells the container's users why it is about to be removed."""
    written_at: float
    """What the watch had seen written when `used` was true."""
    used: int = 0
    measuring: asyncio.Task[None] | None = None
    removal: asyncio.Lock = field(default_factory=asyncio.Lock)


class DiskWatch:
    def __init__(self, runtime: Runtime, settings: PoolSettings, background: Background) -> None:
        self._runtime = runtime
        self._background = background
        self._settings = settings
        self._floor = settings.min_free_disk // 2
        self._accounts: dict[str, Account] = {}
        self._measures = asyncio.Semaphore(_MEASURES_AT_ONCE)
        self._room: Room | None = None
        self._sampled_at = self._written = self._relieved_at = 0.0
        self._relieving: asyncio.Task[None] | None = None
        self.times_full = 0
        """How many looks have found no room at all, so that any write may have failed."""

    async def usual_limit(self) -> int:
        """For a request that names none."""
        settings = self._settings
        if not self._room:
            await self.sample()
        limits = [settings.disk, settings.max_disk or settings.disk]
        if self._room and "disk" not in settings.model_fields_set:
            limits.append(max(self._room.size >> 28 << 26, MIN_DISK))  # ZFS's size is not steady.
        return min(limits)

    def open(
        self,
        name: str,
        limit: int,
        is_busy: Callable[[], bool],
        end: Callable[[ContainerLost], None],
        *,
        new: bool,
    ) -> None:
        """Call `sample` before a new container starts. An old one's use is not known."""
        limit = limit or self._settings.disk
        account = self._accounts[name] = Account(name, limit, is_busy, end, self._written)
        account.used = 0 if new else limit - limit // 8

    def close(self, name: str) -> None:
        self._accounts.pop(name, None)

    async def sample(self) -> None:
        self._sampled_at = time.monotonic()
        with contextlib.suppress(PoolError):
            if room := await self._runtime.disk.room():
                self._written += max(0, room.taken - (self._room or room).taken)
                self.times_full += room.free < _NOTHING_LEFT
                self._room = room

    async def look(self) -> None:
        accounts, before = self._accounts.values(), self._written
        is_due = time.monotonic() - self._sampled_at >= _IDLE_TICK
        if not (accounts and (is_due or any(each.is_busy() for each in accounts))):
            return
        await self.sample()
        if not self._room or (self._written == before and not is_due):
            return
        due = [each for each in accounts if self._may_be_over(each, each.limit // 64)]
        for account in sorted(due, key=lambda each: not each.is_busy()):
            self._measure(account)
        grew = self._written - self._relieved_at >= self._floor / 8
        if self._room.free < self._floor and grew and not self._relieving:
            self._relieved_at = self._written
            self._relieving = self._background.spawn(self._relieve())

    async def settle(self, name: str) -> None:
        """After a job, so that the one that passed the limit is the one that is told."""
        if (account := self._accounts.get(name)) is None:
            return
        await self.sample()
        if account.measuring:
            await outcome_of(account.measuring)
        async with account.removal:  # Its holder hears of it only once the room is back.
            is_due = name in self._accounts and self._may_be_over(account, 1)
        if is_due:
            await outcome_of(self._measure(account))

    def _may_be_over(self, account: Account, least: int) -> bool:
        left = account.limit - account.used
        return self._written - account.written_at >= max(left / 2, least)

    def _measure(self, account: Account) -> asyncio.Task[None]:
        async def measure() -> None:
            limit = account.limit
            try:
                async with self._measures:
                    written = self._written
                    account.used = await self._runtime.disk.used(account.name, limit)
                    account.written_at = written
                if account.used >= limit:
                    why = f"it reached its disk limit of {_size(limit)} (`disk`, --disk)"
                    await self._evict(account, OutOfDisk(f"{_REMOVED}: {why}"))
            except PoolError as error:
                log.warning("cannot hold a container to its disk limit", error=str(error))
                account.written_at += (self._written - account.written_at) / 2
            finally:
                account.measuring = None

        account.measuring = account.measuring or self._background.spawn(measure())
        return account.measuring

    async def _relieve(self) -> None:
        """The limits add up to more than the disk. One container goes, so that not all fail."""
        try:
            await asyncio.gather(*map(self._measure, list(self._accounts.values())))
            await self.sample()
            largest = max(self._accounts.values(), key=lambda each: each.used, default=None)
            still_short = self._room and self._room.free < self._floor
            if still_short and largest and largest.used >= self._floor / 8:
                why = f"the node's disk ran out, and it held the most ({_size(largest.used)})"
                # An error would let it off, but a crowd that fills the disk is nobody's fault.
                others = sum(each.used for each in self._accounts.values()) - largest.used
                alone = largest.used >= max(others, self._floor)
                cause = FilledTheNode if alone else ContainerLost
                await self._evict(largest, cause(f"{_REMOVED}: {why}"))
        finally:
            self._relieving = None

    async def _evict(self, account: Account, cause: ContainerLost) -> None:
        async with account.removal:
            if account.name not in self._accounts:
                return
            log.warning("removing a container for disk", container=account.name, cause=str(cause))
            account.end(cause)
            await self._runtime.remove(account.name)
            metrics.DISK_EVICTIONS.labels("limit" if type(cause) is OutOfDisk else "node").inc()
            self.close(account.name)


def _size(size: int) -> str:
    return f"{math.ceil(size / (1 << 20))} MiB"
