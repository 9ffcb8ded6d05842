"""How an evaluation gets a slot from a lease. The caller holds the lease's `turn`."""

import contextlib
from collections.abc import AsyncIterator

from pool_protocol.errors import PoolFull
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.pool.slot import Slot
from pool_server.pool.terms import Phase
from pool_server.runtime import Ability

# Every holder of a full pool could be waiting for a second slot at once, so this wait must end.
_WAIT_BEFORE_PARKING = 5
_PARKED = "the pool had no second slot, so the lease kept its files but lost its processes"


@contextlib.asynccontextmanager
async def slot(
    pool: NodePool, lease: Lease, blueprint: Blueprint, wait: float, *, for_good: bool
) -> AsyncIterator[tuple[Slot, list[str]]]:
    """A slot to grade in, and warnings. It is a second one if the lease has work to go on with.

    No call on the lease reaches a container in that slot, during the block or after it.
    """
    terms, warnings = lease.terms, list[str]()
    if terms.ended and terms.phase is not Phase.LOST:
        raise pool.leases.why_gone(lease.id)
    if lease.stored and not terms.for_evaluation:
        pool.spares.saw_evaluation(blueprint)
    has_work = terms.phase is Phase.USED and not for_good
    if has_work or terms.ended:
        if second := await _second_slot(pool, lease, blueprint, wait):
            lease.slot = second
            try:
                yield second, warnings
            finally:
                lease.slot = None
                second.close()
            return
        warnings.append(_PARKED)
    async with _taken(pool, lease, for_good=for_good, park=has_work) as own:
        yield own, warnings


@contextlib.asynccontextmanager
async def container(pool: NodePool, lease: Lease) -> AsyncIterator[Slot]:
    """The lease's slot, for good, with the lease's own container in it."""
    pool.leases.require_container(lease)
    await pool.use(lease)  # Even if no agent came, it no longer counts as fresh.
    async with _taken(pool, lease, for_good=True, park=False) as own:
        if lease.calls > 1:  # A call that is still in flight could send the hidden tests out.
            own.container.sandbox = own.container.sandbox.reopened()
        yield own


async def _second_slot(
    pool: NodePool, lease: Lease, blueprint: Blueprint, wait: float
) -> Slot | None:
    """None if the pool stays full, and the lease can do without its container for a while."""

    def can_park() -> bool:
        idle = lease.calls <= 1 and not lease.terms.port
        return lease.has_container and idle and Ability.SNAPSHOTS in pool.runtime.abilities

    with contextlib.suppress(PoolFull):
        brief = min(wait, _WAIT_BEFORE_PARKING)
        return await pool.health.wait_out(lambda: pool.second_slot(blueprint, brief))
    if can_park():
        return None
    return await pool.health.wait_out(lambda: pool.second_slot(blueprint, wait - brief))


@contextlib.asynccontextmanager
async def _taken(
    pool: NodePool, lease: Lease, *, for_good: bool, park: bool
) -> AsyncIterator[Slot]:
    leases, terms, before = pool.leases, lease.terms, lease.terms.phase
    leases.enter(lease, Phase.SUBMITTED if for_good else Phase.GRADING)
    try:
        if park:
            async with pool.snapshot(lease.container, "evaluate") as files:
                terms.parked = files
        # Before the container changes, so that no restart takes the next one for the agent's.
        await leases.save(lease)
    except BaseException:
        terms.parked = None if park else terms.parked
        leases.enter(lease, before)
        raise
    try:
        with pool.slot_of(lease, fresh=before is Phase.FRESH) as own:
            yield own
    except BaseException:
        if for_good:  # Its next diff would be empty, and pass for the agent's work.
            leases.enter(lease, Phase.LOST, "the lease was submitted, and its evaluation failed")
        raise
    finally:
        if not for_good:
            leases.enter(lease, Phase.VACANT)
