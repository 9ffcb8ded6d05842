"""All of a lease that outlives the server. Its JSON is a stored format: see `migrations.py`."""

import secrets
import time
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from pool_protocol.task import Environment
from pool_server.pool.blueprint import Blueprint


class Phase(StrEnum):
    FRESH = "fresh"
    """Its container is as new."""
    USED = "used"
    GRADING = "grading"
    """An evaluation has its slot, and will give it back."""
    VACANT = "vacant"
    """It has its slot back. Its next call gets a new container."""
    SUBMITTED = "submitted"
    """An evaluation has its slot for good."""
    CLOSED = "closed"
    EXPIRED = "expired"
    LOST = "lost"


ENDED = frozenset({Phase.CLOSED, Phase.EXPIRED, Phase.LOST})


@dataclass(kw_only=True, slots=True)
class Terms:
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    image: str
    """As the caller named it."""
    blueprint: Blueprint
    """What the lease began as. For a fork, its ancestor's."""
    graded_in: Environment
    """Where its patches are graded, unless the evaluation says otherwise."""
    evaluation_blueprint: Blueprint
    """That, as a container to warm."""
    parked: Blueprint | None = None
    """A snapshot of its files, for as long as it has no container."""
    submitted: str | None = None
    """The diff that an evaluation took, so that a repeat after a crash needs no container."""
    cache_key: str = ""
    ttl: float
    lifetime: float | None = None
    """Counted from `granted_at`, also while no server runs."""
    instance_id: str = ""
    run: str = ""
    group: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    guards: tuple[str, ...] = ()
    """Those that hold while the agent works."""
    for_evaluation: bool = False
    idempotency_key: str = ""
    granted_at: float = field(default_factory=time.time)
    port: int | None = None
    secret: str = ""
    """What a URL of this lease alone carries in place of the pool's token."""
    phase: Phase = Phase.FRESH
    """Only `Leases` changes it."""
    cause: str = ""

    @property
    def ended(self) -> bool:
        return self.phase in ENDED

    @property
    def ends_at(self) -> float | None:
        return None if self.lifetime is None else self.granted_at + self.lifetime

    @property
    def outlived(self) -> bool:
        return self.ends_at is not None and time.time() >= self.ends_at

    def for_another(self, **changes: Any) -> "Terms":
        """The terms of a new lease that goes on from this one."""
        own = [
            "id",
            "parked",
            "idempotency_key",
            "granted_at",
            "port",
            "secret",
            "phase",
            "cause",
            "submitted",
        ]
        kept = {
            each.name: getattr(self, each.name) for each in fields(self) if each.name not in own
        }
        return Terms(**kept | changes)
