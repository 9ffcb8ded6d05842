"""Leases: who holds which container, and until when. An ended lease never revives."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import structlog
from pydantic import TypeAdapter

from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    LeaseExpired,
    LeaseNotFound,
    OutcomeUnknown,
    PoolError,
)
from pool_server import metrics
from pool_server.background import Background
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.calls import awaited
from pool_server.pool.fleet import Container, Fleet
from pool_server.pool.slot import Slot
from pool_server.pool.store import StateUnavailable, Store
from pool_server.pool.terms import Phase, Terms
from pool_server.runtime import ContainerState
from pool_server.sandbox.sandbox import Wrecked

log = structlog.get_logger()
REMEMBERED_ENDINGS = 10_000


@dataclass(slots=True)
class _Row:
    terms: Terms
    state: ContainerState
    blueprint: Blueprint | None


_ROW = TypeAdapter(_Row)


@dataclass(eq=False)
class Lease:
    terms: Terms
    container: Container
    """Work in it only through `NodePool.use`: in some phases it is gone, or holds hidden tests."""
    deadline: float = 0
    callers: list[Callable[[], bool]] = field(default_factory=list)
    """For each call in flight, whether its caller still waits. One that does holds off expiry."""
    slot: Slot | None = None
    """The slot that works for it now: its own, handed over, or a second one."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for as long as `slot` is set."""
    stored: bool = True
    """False for one that lasts only as long as a call."""

    @property
    def calls(self) -> int:
        return len(self.callers)

    @property
    def is_attended(self) -> bool:
        return any(waits() for waits in self.callers)

    @property
    def has_container(self) -> bool:
        return self.terms.phase in (Phase.FRESH, Phase.USED)

    @property
    def id(self) -> str:
        return self.terms.id


class Leases:
    def __init__(
        self, store: Store, fleet: Fleet, writes: Background, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._fleet = fleet
        self._writes = writes
        self._clock = clock
        self.open: dict[str, Lease] = {}
        self._ended: dict[str, Terms] = {}
        self._lost_until: dict[str, float] = {}
        self.on_open: list[Callable[[Lease], None]] = []
        self.on_end: list[Callable[[Lease], None]] = []

    async def load(self) -> None:
        """Take back what an earlier server granted. Time spent down does not count against it."""
        for (record,) in await self._store.execute("SELECT record FROM leases ORDER BY ended_at"):
            row = _ROW.validate_json(record)
            if row.terms.ended:
                self._ended[row.terms.id] = row.terms
                continue
            lease = Lease(row.terms, self._fleet.adopt(row.state, row.blueprint))
            self.renew(lease)
            self.open[lease.id] = lease
            if lease.terms.phase is Phase.SUBMITTED:
                self.enter(lease, Phase.LOST, "the server stopped while its patch was being graded")
            else:  # A first use is not written down, so every container counts as used.
                self.enter(lease, Phase.USED if lease.has_container else Phase.VACANT)

    async def grant(self, leases: list[Lease]) -> None:
        """All or none. After a failure the caller still owns the containers."""
        try:
            await self.save(*leases)
        except BaseException:
            # The write may have gone through in the moment that the caller left.
            ids = [(lease.id,) for lease in leases]
            forget = "DELETE FROM leases WHERE id = ?"
            self._writes.spawn(self._store.run(lambda db: db.executemany(forget, ids)))
            raise
        for lease in leases:
            self.renew(lease)
            self.open[lease.id] = lease
            log.info("lease granted", **describe(lease.terms), image=lease.terms.image)
            for notify in self.on_open:
                notify(lease)

    async def save(self, *leases: Lease) -> None:
        now = time.time()
        rows = [
            (
                lease.id,
                _ROW.dump_json(
                    _Row(lease.terms, lease.container.state, lease.container.blueprint)
                ).decode(),
                now if lease.terms.ended else None,
            )
            for lease in leases
            if lease.stored
        ]
        if rows:
            await self._store.run(
                lambda db: db.executemany("REPLACE INTO leases VALUES (?, ?, ?)", rows)
            )

    async def save_if_possible(self, lease: Lease) -> None:
        with contextlib.suppress(StateUnavailable):
            await self.save(lease)

    def get(self, lease_id: str) -> Lease:
        lease = self.open.get(lease_id)
        if lease and self._is_due(lease):
            self._end_due(lease)
        elif lease:
            return lease
        raise self.why_gone(lease_id)

    def granted_under(self, key: str) -> list[Lease]:
        return (
            [lease for lease in self.open.values() if lease.terms.idempotency_key == key]
            if key
            else []
        )

    def ended(self, lease_id: str) -> Terms | None:
        return self._ended.get(lease_id)

    def gradable(self) -> list[Terms]:
        """The open leases, and the lost ones whose holders may yet send a patch."""
        lost = (self._ended.get(lease_id) for lease_id in self._lost_until)
        return [*(lease.terms for lease in self.open.values()), *filter(None, lost)]

    def why_gone(self, lease_id: str) -> PoolError:
        terms = self._ended.get(lease_id)
        if terms is None:
            return LeaseNotFound(f"this pool has no lease {lease_id}: allocate a new one")
        if terms.phase is Phase.EXPIRED and terms.cause:
            return LeaseExpired(f"{terms.cause}: ask for a longer one")
        if terms.phase is Phase.EXPIRED:
            return LeaseExpired(
                f"the lease expired after {terms.ttl:g} s without a call: send heartbeats, or ask "
                "for a longer ttl"
            )
        if terms.phase is Phase.LOST:
            return ContainerLost(f"{terms.cause}: allocate a new lease")
        return LeaseNotFound(f"the lease {lease_id} was closed: allocate a new one")

    @contextlib.contextmanager
    def hold(self, lease_id: str) -> Iterator[Lease]:
        """Keep a lease from expiring during a call, and end it if its container proves dead."""
        lease = self.get(lease_id)
        structlog.contextvars.bind_contextvars(**describe(lease.terms))
        container = lease.container
        lease.callers.append(waits := awaited())
        self.renew(lease)
        try:
            yield lease
        except ContainerLost as error:
            if lease.container is container:
                self.lose(lease, error)
            raise (self.why_gone(lease_id) if lease.terms.ended else error) from None
        except OutcomeUnknown:
            if lease.terms.phase is Phase.EXPIRED:  # That is what broke the connection.
                raise self.why_gone(lease_id) from None
            raise
        finally:
            lease.callers.remove(waits)
            if waits():
                self.renew(lease)

    def renew(self, lease: Lease) -> None:
        lease.deadline = self._clock() + lease.terms.ttl

    def require_container(self, lease: Lease) -> None:
        if lease.terms.ended:
            raise self.why_gone(lease.id)
        if not lease.has_container:
            raise BadRequest("lease_id: the lease has given up its container to an evaluation")

    def lose(self, lease: Lease, cause: ContainerLost) -> None:
        """Its container has died. One that its agent wrecked is kept for the sake of its diff."""
        if lease.has_container and (lease.terms.port or not isinstance(cause, Wrecked)):
            self.enter(lease, Phase.LOST, str(cause))

    def note_eviction(self, container: Container) -> None:
        """Write it down, or a restart would take the missing container for a fault of ours."""
        for lease in self.open.values():
            if lease.container is container:
                self._writes.spawn(self.save_if_possible(lease))

    def enter(self, lease: Lease, phase: Phase, cause: str = "") -> None:
        """The one place where a phase changes. It never waits, and an ended lease stays so."""
        terms = lease.terms
        if terms.ended:
            return
        terms.phase, terms.cause = phase, cause
        if not terms.ended:
            return
        del self.open[lease.id]
        self._ended[lease.id] = terms
        if len(self._ended) > REMEMBERED_ENDINGS:
            del self._ended[next(iter(self._ended))]
        self._fleet.discard(lease.container)
        if phase is Phase.LOST:  # Its patch can still be graded, with its image and variables.
            self._lost_until[lease.id] = self._clock() + terms.ttl
        else:
            terms.env, terms.submitted = {}, None
            if lease.slot:
                lease.slot.close()
        # Unsaved, the lease is found to have no container after a restart, and ends then.
        self._writes.spawn(self.save_if_possible(lease))
        metrics.LEASES_ENDED.labels(phase).inc()
        say = log.info if phase is Phase.CLOSED else log.warning
        say(f"lease {phase}", **describe(terms), **({"cause": cause} if cause else {}))
        for notify in self.on_end:
            notify(lease)

    async def close(self, leases: list[Lease]) -> None:
        """End leases for good: once this returns, not even a crash brings them back."""
        for lease in leases:
            self.enter(lease, Phase.CLOSED)
        await self._writes.finish()

    def expire(self) -> None:
        for lease in self.open.values():
            if lease.callers and lease.is_attended:  # A TTL counts from when its caller hangs up.
                self.renew(lease)
        for lease in [lease for lease in self.open.values() if self._is_due(lease)]:
            self._end_due(lease)
        now = self._clock()
        for lease_id in [each for each, until in self._lost_until.items() if until <= now]:
            del self._lost_until[lease_id]
            if terms := self._ended.get(lease_id):
                terms.submitted = None

    async def prune(self) -> None:
        def prune(db: sqlite3.Connection) -> None:
            newest = "SELECT ended_at FROM leases ORDER BY ended_at DESC LIMIT 1 OFFSET ?"
            db.execute(f"DELETE FROM leases WHERE ended_at <= ({newest})", (REMEMBERED_ENDINGS,))

        await self._store.run(prune)

    def _is_due(self, lease: Lease) -> bool:
        return lease.terms.outlived or (self._clock() >= lease.deadline and not lease.is_attended)

    def _end_due(self, lease: Lease) -> None:
        self.enter(lease, Phase.EXPIRED, "the lease's lifetime is over" * lease.terms.outlived)


def describe(terms: Terms) -> dict[str, str]:
    return {"lease_id": terms.id, "instance_id": terms.instance_id}
