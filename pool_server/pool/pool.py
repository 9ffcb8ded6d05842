"""The pool: it hands out containers as leases, and keeps its books in line with the engine."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any

from pool_protocol.errors import (
    ContainerLost,
    EngineUnavailable,
    OutcomeUnknown,
    PoolError,
    PoolFull,
)
from pool_protocol.wire import NodeStatus
from pool_server import metrics
from pool_server.background import Background, outcome_of
from pool_server.config.node import PoolSettings
from pool_server.pool import disk_watch
from pool_server.pool.blueprint import HIDE_FUTURE, Blueprint, Step
from pool_server.pool.fleet import Container, Fleet
from pool_server.pool.gate import Urgency
from pool_server.pool.health import EngineHealth, as_retryable
from pool_server.pool.image_cache import ImageCache
from pool_server.pool.images import Images
from pool_server.pool.leases import Lease, Leases
from pool_server.pool.planner import Planner, require_no_volume
from pool_server.pool.slot import Slot
from pool_server.pool.slots import Slots
from pool_server.pool.spares import Spares
from pool_server.pool.store import Store
from pool_server.pool.terms import Phase, Terms
from pool_server.pool.workdirs import Workdirs
from pool_server.runtime import Ability, ImageInfo, Runtime, require
from pool_server.sandbox.history import Future
from pool_server.sandbox.login import rehearse_a_copy
from pool_server.sandbox.sandbox import OutOfDisk

_REMOVAL_GRACE = 120
_MAX_COPIES = 8
_KEPT_AWAKE, _REST_AFTER = 128, 10


class NodePool:
    def __init__(
        self,
        settings: PoolSettings,
        runtime: Runtime,
        store: Store,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.runtime = runtime
        self.store = store
        self._upkeep = Background()
        self._writes = Background()
        self.health = EngineHealth(runtime, self._upkeep, settings.outage_patience)
        self.slots = Slots(settings.max_containers_per_node, settings.max_queue)
        self.cache = ImageCache(store)
        self.disk = disk_watch.DiskWatch(runtime, settings, self._upkeep)
        self.fleet = Fleet(runtime, self.slots, self.cache, self.disk, settings)
        self.spares = Spares(self.fleet, self.slots, settings, clock)
        self.leases = Leases(store, self.fleet, self._writes, clock)
        self.images = Images(runtime, store, settings, self._upkeep)
        self.planner = Planner(
            settings,
            runtime,
            self.images,
            self.cache,
            self.disk,
            self._build,
            Workdirs(self.borrow),
        )
        self.copies = asyncio.Semaphore(_MAX_COPIES)
        self._settings = settings
        self.draining = False
        self._stopping = False
        self._reconciled_at_ping: int | None = None
        self.spares.paused = True  # Until an earlier server's leftovers are counted.
        self.slots.on_shortage = self.spares.give_way
        self.fleet.on_change = self.spares.refill
        self.fleet.on_eviction = self.leases.note_eviction
        self.images.in_use = self._images_in_use
        self.images.is_running = self.fleet.runs
        self.images.drop_spares = self.spares.clear
        self.spares.disk_is_full = self.images.was_short_of_room

    async def start(self) -> None:
        """Works with the engine down too: leases are kept, and the rest follows when it is back."""
        await self.leases.load()
        await self.images.load()
        with contextlib.suppress(PoolError):
            await self._watch_engine()
        for lease in self.leases.open.values():
            self.leases.renew(lease)  # No heartbeat could come while the engine was being asked.
        self._upkeep.every(disk_watch.TICK, self.disk.look)
        self._upkeep.every(0.25, self._expire)
        self._upkeep.every(1, self._watch_engine)
        self._upkeep.every(1, self.store.restore_if_deleted)
        self._upkeep.every(5, self.reconcile)
        if Ability.QUICK_STREAMS in self.runtime.abilities:
            self._upkeep.every(1, self._rest_idle_leases)
        self._upkeep.every(30, self.leases.prune)
        self._upkeep.every(30, self.cache.prune)
        self._upkeep.every(2, self.images.tidy)
        self._upkeep.every(120, self.images.find_strays)

    def drain(self, draining: bool) -> None:
        self.draining = self.spares.paused = draining
        if draining:
            self.spares.clear()
            self.slots.turn_away(self._closed_to_requests(), evaluations_too=self._stopping)

    def begin_stopping(self) -> None:
        self._stopping = True
        self.drain(True)

    async def stop(self, *, remove_leases: bool) -> None:
        self.begin_stopping()
        await self._upkeep.stop()
        for lease in list(self.leases.open.values()):
            if remove_leases or not lease.stored:
                self.leases.enter(lease, Phase.CLOSED)
        await self.fleet.stop(1 if self.health.fault else _REMOVAL_GRACE)
        if not self.health.fault:
            with contextlib.suppress(PoolError):
                await self.images.tidy(all_made=remove_leases)
        await self._writes.stop(5)

    async def grant(
        self,
        terms: list[Terms],
        wait: float,
        *,
        stored: bool = True,
        made_from: Blueprint | None = None,
    ) -> list[Lease]:
        """Leases on like terms, all or none. `made_from` is a fork's snapshot."""
        first = terms[0]
        blueprint = made_from or first.blueprint
        usual = Urgency.EVALUATION if first.for_evaluation else Urgency.ROLLOUT
        urgency = Urgency.FORK if made_from else usual
        containers = await self._obtain(blueprint, len(terms), wait, urgency)
        return await self._lease_out(terms, containers, stored=stored, forked=bool(made_from))

    async def prewarm(self, blueprint: Blueprint, count: int) -> int:
        await self.count_leftovers()
        await self.images.require_room()
        return await self.spares.prewarm(blueprint, count)

    async def fork(
        self, parent: Lease, count: int, wait: float, key: str, **tags: Any
    ) -> list[Lease]:
        self.require_open()
        require(self.runtime, Ability.SNAPSHOTS, "fork")
        container = await self.use(parent)
        # Before any wait in the queue, so that the files are those of the moment of the call.
        login = await rehearse_a_copy(container.sandbox)
        async with self.snapshot(container, "fork") as copy:
            await self.cache.note_login(copy.spec.image, login)
            terms = [
                parent.terms.for_another(
                    idempotency_key=key, for_evaluation=False, phase=Phase.USED, **tags
                )
                for _ in range(count)
            ]
            return await self.grant(terms, wait, made_from=copy)

    async def use(self, lease: Lease) -> Container:
        """The holder's own container. No other way leads there, so none leads to hidden tests."""
        if lease.terms.phase is Phase.VACANT:
            await self._refill(lease)
        self.leases.require_container(lease)
        self.leases.enter(lease, Phase.USED)
        lease.terms.submitted = None  # That of a submit that was refused.
        lease.container.sandbox.exposed = True
        return lease.container

    @contextlib.contextmanager
    def slot_of(self, lease: Lease, *, fresh: bool = False) -> Iterator[Slot]:
        """Lend out the slot of a lease that has no container. Hold the lease's `turn`."""
        slot = lease.slot = Slot(self.fleet, self.spares, lease.container, fresh=fresh)
        slot.closed = lease.terms.ended
        try:
            yield slot
        finally:
            lease.slot, lease.container = None, slot.container

    async def second_slot(self, blueprint: Blueprint, wait: float) -> Slot:
        """It goes ahead of rollouts. The caller must close it."""
        (container,) = await self._obtain(blueprint, 1, wait, Urgency.EVALUATION, errand=True)
        return Slot(self.fleet, self.spares, container, fresh=True)

    @contextlib.asynccontextmanager
    async def snapshot(self, container: Container, asked_by: str) -> AsyncIterator[Blueprint]:
        """For containers with this one's files. It stays for the block, and while it is in use."""
        require(self.runtime, Ability.SNAPSHOTS, asked_by)
        images, blueprint = self.images, container.blueprint
        assert blueprint
        image = await self.runtime.images.inspect(blueprint.spec.image)
        require_no_volume(image, blueprint.cwd, asked_by)
        await images.require_room()
        name = images.made_name("fork", secrets.token_hex(8))

        async def take() -> ImageInfo:
            with images.pinned(name):
                await container.sandbox.check_alive()  # The engine would gladly copy a dead one.
                async with container.sandbox.held_still():
                    return await images.snapshot(container.name, name, blueprint.spec.image)

        with images.pinned(name):
            taken = await outcome_of(self._upkeep.spawn(take()))
            yield replace(blueprint.on_image(taken).unprepared, needs_base=False)

    def variables(self, *more: dict[str, str] | None) -> dict[str, str]:
        """For a command or a script: the operator's, and then each of `more` over them."""
        return {k: v for each in (self._settings.env, *more) for k, v in (each or {}).items()}

    def status(self, url: str) -> NodeStatus:
        return NodeStatus(
            url=url,
            active_containers=self.slots.used,
            max_containers=self.slots.capacity,
            healthy=not self.health.fault,
            error=self.health.fault,
            draining=self.draining,
            leases=len(self.leases.open),
            waiting=self.slots.waiting,
            warm=self.spares.ready,
        )

    def wait(self, asked: float | None) -> float:
        """How long a request may queue."""
        return self._settings.queue_wait if asked is None else asked

    @contextlib.asynccontextmanager
    async def borrow(self, blueprint: Blueprint, wait: float) -> AsyncIterator[Container]:
        """A new container for a short errand of the pool's own. It goes ahead of rollouts.

        It is removed afterwards, unless the errand has left it to the warm set.
        """
        (container,) = await self._obtain(blueprint, 1, wait, Urgency.EVALUATION, errand=True)
        try:
            yield container
        except ContainerLost as error:  # It must not pass for the loss of a lease's container.
            raise EngineUnavailable(f"a container of the pool's own was lost: {error}") from None
        finally:
            if container not in self.spares.containers:
                self.fleet.discard(container)

    def require_open(self, *, evaluation: bool = False) -> None:
        # The rollouts that a drain lets finish must still be graded.
        if self._stopping or (self.draining and not evaluation):
            raise self._closed_to_requests()
        self.health.require()

    async def reconcile(self) -> None:
        failed_pings = self.health.failed_pings
        dead = await self.fleet.reconcile()
        self._reconciled_at_ping = failed_pings
        self.spares.paused = self.draining
        for lease in [lease for lease in self.leases.open.values() if lease.container in dead]:
            container = lease.container
            try:
                await container.sandbox.check_alive()
            except ContainerLost as error:
                if lease.container is container:
                    self.leases.lose(lease, error)

    async def _refill(self, lease: Lease) -> None:
        """Give a vacant lease a container with the files that it had."""
        terms = lease.terms
        async with lease.turn:
            if terms.phase is not Phase.VACANT:
                return
            await self.count_leftovers()
            with self.slot_of(lease) as slot:
                try:
                    container = await slot.fresh_container(terms.parked or terms.blueprint)
                except (ContainerLost, OutcomeUnknown) as error:
                    raise EngineUnavailable(f"the lease's new container died: {error}") from None
            if not terms.parked:
                terms.cache_key = container.cache_key
            terms.parked = None
            self.leases.enter(lease, Phase.USED)
            await self.leases.save_if_possible(lease)

    async def count_leftovers(self) -> None:
        if self._reconciled_at_ping is None:
            await self.reconcile()

    async def _obtain(
        self, blueprint: Blueprint, count: int, wait: float, urgency: Urgency, errand: bool = False
    ) -> list[Container]:
        """Ready containers, which the caller then owns."""
        await self.count_leftovers()
        containers = await self._admit(blueprint, count, wait, urgency)
        if not errand:
            for container in containers:
                warm = container.is_ready and not container.awaited
                metrics.GRANTS.labels("warm" if warm else "cold").inc()
        try:
            for place in range(count):
                for tries_left in (2, 1, 0):
                    try:
                        await containers[place].ready()
                        break
                    except ContainerLost as error:
                        if not tries_left:
                            raise EngineUnavailable(f"new containers keep dying: {error}") from None
                        dead = containers[place]
                        containers[place] = self.fleet.launch(blueprint, dead.urgency, dead)
        except BaseException as error:
            for container in containers:
                self.fleet.discard(container)
            if isinstance(error, PoolError):
                raise as_retryable(error) from None
            raise
        return containers

    async def _admit(
        self, blueprint: Blueprint, count: int, wait: float, urgency: Urgency
    ) -> list[Container]:
        if self.spares.available(blueprint) < count:
            await self.images.require_room()
        # Spares are taken only if the rest is there too: a request that held some containers
        # while it waited for others could deadlock with another.
        warm = min(count, self.spares.available(blueprint))
        if not warm or not self.slots.try_take(count - warm, urgency):
            warm = 0
            await self.slots.take(count, wait, urgency)
        cold = [self.fleet.launch(blueprint, urgency) for _ in range(count - warm)]
        return self.spares.take(blueprint, warm, urgency) + cold

    async def _lease_out(
        self, terms: list[Terms], containers: list[Container], *, stored: bool, forked: bool
    ) -> list[Lease]:
        leases = []
        for each, container in zip(terms, containers, strict=True):
            if not forked:
                each.cache_key = container.cache_key
            each.granted_at = time.time()  # The wait is no part of a `time_limit`.
            leases.append(Lease(each, container, stored=stored))
        try:
            await self.leases.grant(leases)
        except BaseException:
            for container in containers:
                self.fleet.discard(container)
            raise
        first = terms[0]
        if first.for_evaluation:
            self.spares.saw_evaluation(first.blueprint)
        elif not forked and first.port is None:
            self.spares.saw_rollouts(first.blueprint, len(terms), first.evaluation_blueprint)
        # Not at once: the lease's first commands should not share the machine with a create.
        asyncio.get_running_loop().call_later(0.05, self.spares.refill)
        return leases

    async def _build(
        self, blueprint: Blueprint, step: Step, name: str, wait: float
    ) -> ImageInfo | None:
        async with self.borrow(blueprint, wait) as container:
            try:
                if step != HIDE_FUTURE:
                    await self.fleet.run_step(container, step, blueprint.cwd)
                else:
                    future = await self.fleet.hide_future(container, blueprint.cwd)
                    if future is Future.NOWHERE:  # It is as new, and serves the lease that asked.
                        self.spares.keep(blueprint, container)
                    if future is not Future.IMAGE:
                        return None
            except OutOfDisk as error:
                raise error.as_refusal() from None
            except PoolError as error:
                raise as_retryable(error) from None
            return await self.images.snapshot(container.name, name, blueprint.spec.image)

    async def _expire(self) -> None:
        self.leases.expire()
        self.spares.age_out()

    async def _rest_idle_leases(self) -> None:
        """A channel is most of an idle lease's memory, so only the latest used keep theirs."""
        held = (lease.container.sandbox for lease in self.leases.open.values())
        awake = sorted((each for each in held if each.connected), key=lambda each: each.idle_since)
        for sandbox in awake[: max(0, len(awake) - _KEPT_AWAKE)]:
            if sandbox.idle_since < time.time() - _REST_AFTER:
                sandbox.rest()

    async def _watch_engine(self) -> None:
        await self.health.check()
        if not self.health.fault and self._reconciled_at_ping != self.health.failed_pings:
            await self.reconcile()
            await self.images.find_strays()

    def _images_in_use(self) -> set[str]:
        spares = set(self.spares.containers)
        containers = (each for each in self.fleet.containers.values() if each not in spares)
        blueprints = [each.blueprint for each in containers]
        blueprints += (
            b for terms in self.leases.gradable() for b in (terms.blueprint, terms.parked)
        )
        return {image for blueprint in blueprints if blueprint for image in blueprint.lineage}

    def _closed_to_requests(self) -> PoolError:
        if self._stopping:
            return EngineUnavailable("the server is stopping: try again when it is back")
        return PoolFull("this pool is draining, and grants leases only to evaluations")
