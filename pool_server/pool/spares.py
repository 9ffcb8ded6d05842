"""Warm containers: new ones, started ahead of demand, that give way to any real request."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from pool_protocol.errors import ContainerLost
from pool_server.config.node import WarmSettings
from pool_server.pool.blueprint import Blueprint, Step
from pool_server.pool.fleet import MAX_CREATES, Container, Fleet
from pool_server.pool.gate import Urgency
from pool_server.pool.slots import REMOVAL_WAIT, Slots

_MAX_BLUEPRINTS = 4096
_USUAL_GROUP = 8.0


@dataclass(slots=True)
class _Demand:
    """What is expected of one blueprint."""

    seen_at: float
    rollouts: int = 0
    siblings: int = 0
    evaluations: int = 0
    preparation: tuple[Step, ...] = ()
    """That of the last rollout."""
    spares: list[Container] = field(default_factory=list)


class Spares:
    """A first rollout predicts the rest of its group, and each rollout predicts an evaluation."""

    def __init__(
        self, fleet: Fleet, slots: Slots, settings: WarmSettings, clock: Callable[[], float]
    ) -> None:
        self._fleet = fleet
        self._slots = slots
        self._settings = settings
        self._clock = clock
        self._demand: dict[Blueprint, _Demand] = {}
        """By unprepared blueprint. The least recently asked for comes first."""
        self._group_size = _USUAL_GROUP
        self._hints: set[asyncio.Event] = set()
        """One for each hint that waits for removals to free its slots."""
        self.paused = False
        self.disk_is_full: Callable[[], bool] = lambda: False

    @property
    def containers(self) -> list[Container]:
        return [spare for demand in self._demand.values() for spare in demand.spares]

    @property
    def ready(self) -> int:
        return sum(spare.is_ready for spare in self.containers)

    def available(self, blueprint: Blueprint) -> int:
        demand = self._demand.get(blueprint.unprepared)
        if demand:
            self._drop_dead(demand)
        return len(demand.spares) if demand else 0

    def take(self, blueprint: Blueprint, count: int, urgency: Urgency) -> list[Container]:
        """Hand over spares with their slots, the ready ones first. `available` says how many."""
        if not count:
            return []
        demand = self._demand[blueprint.unprepared]
        demand.spares.sort(key=lambda spare: not spare.is_ready)
        taken, demand.spares = demand.spares[:count], demand.spares[count:]
        for spare in taken:
            spare.urgency = urgency
            self._fleet.assign(spare, blueprint)
        return taken

    def keep(self, blueprint: Blueprint, unused: Container) -> None:
        """Take over a ready container with its slot."""
        unused.awaited = True
        self._touch(blueprint).spares.append(unused)
        self.give_way()

    def saw_rollouts(self, blueprint: Blueprint, count: int, evaluation: Blueprint) -> None:
        demand = self._touch(blueprint)
        # A group that asks for its leases together has no siblings to come.
        expected = demand.siblings if demand.rollouts or count > 1 else round(self._group_size)
        demand.siblings = max(0, expected - count)
        if blueprint.preparation != demand.preparation and demand.rollouts:
            # Tasks share this image, so another one follows, whatever is left of this group.
            demand.siblings, demand.rollouts = max(count, round(self._group_size)), 0
        demand.rollouts += count
        demand.preparation = blueprint.preparation
        self._touch(evaluation).evaluations += count

    def saw_evaluation(self, blueprint: Blueprint) -> None:
        if blueprint.unprepared in self._demand:
            demand = self._touch(blueprint)
            demand.siblings = 0  # The group has moved on to grading.
            demand.evaluations = max(0, demand.evaluations - 1)

    def expect_evaluation(self, blueprint: Blueprint) -> None:
        """A diff was taken. The rollout may have outlasted what its lease predicted."""
        demand = self._touch(blueprint)
        demand.siblings = 0
        demand.evaluations = max(demand.evaluations, 1)
        self.refill()

    async def prewarm(self, blueprint: Blueprint, count: int) -> int:
        spares = await self._top_up(blueprint.unprepared, count)
        for spare in spares:
            spare.awaited = False
        starts = [spare.ready() for spare in spares]
        results = await asyncio.gather(*starts, return_exceptions=True)
        self._drop_dead(self._touch(blueprint))
        for result in results:
            if result and not isinstance(result, ContainerLost):  # It gave way to a lease.
                raise result
        return results.count(None)

    def refill(self) -> None:
        """Start what is expected, slowly, and only while no real request is starting or queued."""
        for hint in self._hints:
            hint.set()
        if self._hints or self.paused or self.disk_is_full() or not self._settings.warm_per_image:
            return
        at_once = max(1, MAX_CREATES // 4)
        for blueprint, demand in reversed(self._demand.items()):
            if self._fleet.starting >= at_once or self._slots.free <= 0:
                return
            self._drop_dead(demand)
            wanted = min(demand.siblings + demand.evaluations, self._settings.warm_per_image)
            while len(demand.spares) < wanted and self._fleet.starting < at_once:
                if not self._slots.try_take(1):
                    return
                demand.spares.append(self._fleet.launch(blueprint, Urgency.SPARE))

    def give_way(self) -> None:
        """Free as many slots as the queue lacks, from the blueprints least lately in demand."""
        for demand in self._demand.values():
            while demand.spares and self._slots.shortage > 0:
                self._fleet.discard(demand.spares.pop())
            if self._slots.shortage <= 0:
                return

    def age_out(self) -> None:
        cutoff = self._clock() - self._settings.warm_ttl
        for blueprint, demand in list(self._demand.items()):
            self._drop_dead(demand)
            if demand.seen_at <= cutoff and all(spare.is_ready for spare in demand.spares):
                self._forget(blueprint)

    def clear(self, image: str | None = None) -> None:
        for blueprint in list(self._demand):
            if image is None or image in blueprint.lineage:
                self._forget(blueprint)

    async def _top_up(self, blueprint: Blueprint, count: int) -> list[Container]:
        """Trainers hint at a batch as they close the last, so slots about to be free count too.

        It stays out of the queue, where it would hold up real requests.
        """
        counted: dict[Container, None] = {}  # One that fails stays counted, and is not replaced.
        self._drop_dead(self._touch(blueprint))
        self._hints.add(changed := asyncio.Event())
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REMOVAL_WAIT):
                    while not self.paused:
                        spares = self._touch(blueprint).spares
                        counted |= dict.fromkeys(spares)
                        while len(counted) < count and self._slots.try_take(1):
                            spares.append(self._fleet.launch(blueprint, Urgency.SPARE))
                            counted[spares[-1]] = None
                        if len(counted) >= count or self._slots.unclaimed <= 0:
                            break
                        changed.clear()
                        await changed.wait()
        finally:
            self._hints.remove(changed)
        return list(counted)[:count]

    def _touch(self, blueprint: Blueprint) -> _Demand:
        blueprint = blueprint.unprepared
        demand = self._demand.pop(blueprint, None) or _Demand(0)
        demand.seen_at = self._clock()
        if len(self._demand) >= _MAX_BLUEPRINTS:
            self._forget(next(iter(self._demand)))
        self._demand[blueprint] = demand
        return demand

    def _forget(self, blueprint: Blueprint) -> None:
        if demand := self._demand.pop(blueprint, None):
            if demand.rollouts:
                self._group_size += (min(demand.rollouts, 64) - self._group_size) / 4
            for spare in demand.spares:
                self._fleet.discard(spare)

    def _drop_dead(self, demand: _Demand) -> None:
        for spare in list(demand.spares):
            assert spare.starting
            if spare.starting.done() and not (spare.is_ready and spare.sandbox.connected):
                demand.spares.remove(spare)
                self._fleet.discard(spare)
                if not spare.is_ready:  # Trying again and again would only load a sick engine.
                    demand.siblings = demand.evaluations = 0
