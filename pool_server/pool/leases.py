"""Leases: who holds which container, and until when. An ended lease never revives."""

import contextlib
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import structlog
from pydantic import TypeAdapter

from pool_protocol.errors import ContainerLost, LeaseExpired, LeaseNotFound, PoolError
from pool_server import metrics
from pool_server.background import Background
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.fleet import Container, Fleet
from pool_server.pool.store import StateUnavailable, Store
from pool_server.runtime import ContainerState

log = structlog.get_logger()
EndReason = Literal["closed", "expired", "lost"]
REMEMBERED_ENDINGS = 10_000


@dataclass(kw_only=True, slots=True)
class Terms:
    """All of a lease that outlives the server. Its JSON is a stored format: only add to it."""

    id: str = field(default_factory=lambda: secrets.token_hex(12))
    image: str
    """As the caller named it."""
    blueprint: Blueprint
    """What a new container for this lease is made from. For a fork, its ancestor's."""
    evaluation_blueprint: Blueprint
    facts_key: str = ""
    ttl: float
    instance_id: str = ""
    run: str = ""
    env: dict[str, str] = field(default_factory=dict)
    for_evaluation: bool = False
    origin: str = ""
    """The Idempotency-Key that it was granted under."""
    granted_at: float = field(default_factory=time.time)
    port: int | None = None
    secret: str = ""
    """What a URL of this lease alone carries in place of the pool's token."""
    evaluating: bool = False
    """Still set after a crash, it says that a half-run script has spoiled the container."""
    ended: EndReason | None = None
    cause: str = ""

    def for_fork(self, origin: str) -> "Terms":
        kept = ("image", "blueprint", "evaluation_blueprint", "facts_key", "ttl", "env", "run")
        inherited = {name: getattr(self, name) for name in (*kept, "instance_id")}
        return Terms(**inherited, origin=origin)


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
    deadline: float = 0
    calls: int = 0
    """Calls in flight. Any one of them holds off expiry."""
    used: bool = False
    """Whether the container may differ from a new one."""
    in_evaluation: bool = False
    """While set, the evaluation deals with the container's death, and the lease goes on."""
    stored: bool = True
    """False for one that lasts only as long as a call."""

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
            else:
                lease = Lease(row.terms, self._fleet.adopt(row.state, row.blueprint), used=True)
                self.renew(lease)
                self.open[lease.id] = lease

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
            self.end(lease, "expired")
        elif lease:
            return lease
        raise self.why_gone(lease_id)

    def granted_under(self, key: str) -> list[Lease]:
        return [lease for lease in self.open.values() if lease.terms.origin == key] if key else []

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
        if terms.ended == "expired":
            return LeaseExpired(
                f"the lease expired after {terms.ttl:g} s without a call: send heartbeats, or ask "
                "for a longer ttl"
            )
        if terms.ended == "lost":
            return ContainerLost(f"{terms.cause}: allocate a new lease")
        return LeaseNotFound(f"the lease {lease_id} was closed: allocate a new one")

    @contextlib.contextmanager
    def hold(self, lease_id: str) -> Iterator[Lease]:
        """Keep a lease from expiring during a call, and end it if its container proves dead."""
        lease = self.get(lease_id)
        structlog.contextvars.bind_contextvars(**describe(lease.terms))
        container = lease.container
        lease.calls += 1
        try:
            yield lease
        except ContainerLost as error:
            if lease.container is container:
                self.lose(lease, str(error))
            raise (self.why_gone(lease_id) if lease.terms.ended else error) from None
        finally:
            lease.calls -= 1
            self.renew(lease)

    def renew(self, lease: Lease) -> None:
        lease.deadline = self._clock() + lease.terms.ttl

    def lose(self, lease: Lease, cause: str) -> None:
        if not lease.in_evaluation:
            self.end(lease, "lost", cause)

    def end(self, lease: Lease, reason: EndReason, cause: str = "") -> None:
        """Returns at once. The container's removal follows."""
        if self.open.pop(lease.id, None) is None:
            return
        terms = lease.terms
        terms.ended, terms.cause = reason, cause
        if reason == "lost":  # Its patch can still be graded, with its image and variables.
            self._lost_until[lease.id] = self._clock() + terms.ttl
        else:
            terms.env = {}
        self._ended[lease.id] = terms
        if len(self._ended) > REMEMBERED_ENDINGS:
            del self._ended[next(iter(self._ended))]
        self._fleet.discard(lease.container)
        # Unsaved, the lease is found to have no container after a restart, and ends then.
        self._writes.spawn(self.save_if_possible(lease))
        metrics.LEASES_ENDED.labels(reason).inc()
        say = log.info if reason == "closed" else log.warning
        say(f"lease {reason}", **describe(terms), **({"cause": cause} if cause else {}))
        for notify in self.on_end:
            notify(lease)

    async def close(self, leases: list[Lease]) -> None:
        """End leases for good: once this returns, not even a crash brings them back."""
        for lease in leases:
            self.end(lease, "closed")
        await self._writes.finish()

    def expire(self) -> None:
        for lease in [lease for lease in self.open.values() if self._is_due(lease)]:
            self.end(lease, "expired")
        now = self._clock()
        self._lost_until = {each: until for each, until in self._lost_until.items() if until > now}

    async def prune(self) -> None:
        def prune(db: sqlite3.Connection) -> None:
            newest = "SELECT ended_at FROM leases ORDER BY ended_at DESC LIMIT 1 OFFSET ?"
            db.execute(f"DELETE FROM leases WHERE ended_at <= ({newest})", (REMEMBERED_ENDINGS,))

        await self._store.run(prune)

    def _is_due(self, lease: Lease) -> bool:
        return not lease.calls and self._clock() >= lease.deadline


def describe(terms: Terms) -> dict[str, str]:
    return {"lease_id": terms.id, "instance_id": terms.instance_id}
