"""Every container of the pool, from before it is created until it is known to be gone.

A container holds a slot for that whole time, and has one owner, who must `discard` it. Starting
and discarding never wait, so no cancellation can come between a slot and its container.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog
import tenacity

from pool_protocol.errors import BadRequest, ContainerLost, EngineUnavailable, PoolError
from pool_protocol.network import NONE
from pool_server import metrics
from pool_server.background import Background, outcome_of
from pool_server.config.node import ContainerSettings
from pool_server.config.server import usable_cores
from pool_server.pool.blueprint import HIDE_FUTURE, Blueprint, Step
from pool_server.pool.disk_watch import DiskWatch
from pool_server.pool.gate import Gate, Urgency
from pool_server.pool.image_cache import ImageCache
from pool_server.pool.slots import Slots
from pool_server.runtime import Ability, ContainerState, Runtime
from pool_server.sandbox.commands import run_script
from pool_server.sandbox.history import Future, hide_future
from pool_server.sandbox.login import Login, capture_login, install_login
from pool_server.sandbox.output import Capture
from pool_server.sandbox.programs import MAIN_PROCESS
from pool_server.sandbox.sandbox import OutOfDisk, Sandbox, Wrecked

log = structlog.get_logger()
MAX_CREATES = min(max(4, usable_cores()), 32)
MAX_REMOVALS = min(max(2, usable_cores() // 2), 16)
_YIELD_STEPS, _YIELD_STEP = 40, 0.05


class Container:
    def __init__(self, runtime: Runtime, name: str, blueprint: Blueprint | None) -> None:
        self.name = name
        self.blueprint = blueprint
        self.sandbox = Sandbox(runtime, name, blueprint.spec.cores if blueprint else 0)
        self.state = ContainerState(name, id="", running=False)
        self.starting: asyncio.Task[None] | None = None
        self.urgency = Urgency.SPARE
        self.discarded = False
        self.script_seconds = 0.0
        """How long the task's own scripts took to prepare it."""
        self.awaited = False
        """Whether a lease has waited for it, though it comes from the warm set."""

    @property
    def is_ready(self) -> bool:
        task = self.starting
        return task is None or (task.done() and not task.cancelled() and not task.exception())

    @property
    def cache_key(self) -> str:
        """Containers that one script has prepared share their facts too."""
        steps = self.blueprint.preparation if self.blueprint else ()
        script = f" {hashlib.sha256(ascii(steps).encode()).hexdigest()[:32]}" if steps else ""
        return self._image_key + script

    @property
    def _image_key(self) -> str:
        """What it shares its login and base with. A script's result may differ from run to run."""
        steps = self.blueprint.steps if self.blueprint else ()
        if steps == (HIDE_FUTURE,):
            return f"{self.state.image_id} {HIDE_FUTURE.name}"
        return self.name if steps else self.state.image_id

    async def ready(self) -> None:
        if self.starting:
            await outcome_of(self.starting)


class Fleet:
    def __init__(
        self,
        runtime: Runtime,
        slots: Slots,
        cache: ImageCache,
        disk: DiskWatch,
        settings: ContainerSettings,
    ) -> None:
        self._runtime = runtime
        self._slots = slots
        self._cache = cache
        self._disk = disk
        self._settings = settings
        self._background = Background()
        # A runtime that paces itself mostly keeps us waiting, and one wait must hold up no other.
        paced = Ability.PACING in runtime.abilities
        self._creates = Gate(slots.capacity if paced else MAX_CREATES)
        self._removals = asyncio.Semaphore(MAX_REMOVALS * (10 if paced else 1))
        self.containers: dict[str, Container] = {}
        self.addresses: dict[str, Container] = {}
        self.starting = 0
        self.on_change: Callable[[], None] = lambda: None
        """Called when a container has started, failed to, or gone."""
        self.on_eviction: Callable[[Container], None] = lambda _: None

    def launch(
        self, blueprint: Blueprint, urgency: Urgency, replacing: Container | None = None
    ) -> Container:
        """Start a container in a slot that the caller has taken, or in that of `replacing`."""
        bare = blueprint.unprepared
        container = Container(self._runtime, f"swe-pool-{secrets.token_hex(8)}", bare)
        container.urgency = urgency
        self.containers[container.name] = container
        if replacing:
            self._condemn(replacing)
        self.starting += 1
        container.starting = self._background.spawn(self._start(container, bare, replacing))
        container.starting.add_done_callback(self._started)
        self.assign(container, blueprint)
        return container

    def assign(self, unused: Container, blueprint: Blueprint) -> None:
        """Begin the task's preparation. The container is ready only if that succeeds."""
        started = unused.starting

        async def prepare() -> None:
            if started:
                await started
            login = await self._cache.learn_login(unused.cache_key, unused.sandbox)
            unused.blueprint = blueprint
            await self._prepare(unused, replace(blueprint, steps=blueprint.preparation), login)

        if blueprint.preparation:
            unused.starting = self._background.spawn(prepare())

    def adopt(self, state: ContainerState, blueprint: Blueprint | None) -> Container:
        container = self.containers[state.name] = Container(self._runtime, state.name, blueprint)
        container.sandbox.exposed = True
        self._slots.occupy()
        self._note(container, state)
        self._watch_disk(container, new=False)
        if state.out_of_disk:
            container.sandbox.evicted = OutOfDisk(state.reason)
        return container

    def discard(self, container: Container) -> None:
        if not container.discarded:
            self._condemn(container)
            self._slots.leaving += 1
            self._background.spawn(self._remove_and_release(container))

    async def reconcile(self) -> list[Container]:
        """Remove the labelled containers that nobody owns. Returns the owned ones that died."""
        known = set(self.containers)
        expected = [each for each in self.containers.values() if each.is_ready]
        try:
            found = {state.name: state for state in await self._runtime.containers()}
        except EngineUnavailable:
            metrics.ENGINE_ERRORS.labels("list").inc()
            raise
        for name in [name for name in found if name not in known and name not in self.containers]:
            log.warning("removing a container that has no lease", container=name)
            metrics.ORPHANS.inc()
            self.discard(self.adopt(found[name], None))
        running = {name for name, state in found.items() if state.running}
        return [each for each in expected if not each.discarded and each.name not in running]

    def runs(self, image_id: str) -> bool:
        """Whether a container is using the image, which proves that the engine has it."""
        return any(
            each.blueprint and each.blueprint.spec.image == image_id and each.sandbox.connected
            for each in self.containers.values()
        )

    async def within_cap(self) -> None:
        """After a crash, a slot's last container is an orphan, which must go before the next."""
        while self._slots.free < 0 < self._slots.leaving:  # noqa: ASYNC110
            await asyncio.sleep(_YIELD_STEP)

    async def run_step(
        self, container: Container, step: Step, cwd: str, login: Login | None = None
    ) -> None:
        sandbox, settings = container.sandbox, self._settings
        output = Capture(16 << 10)
        login = login or await capture_login(sandbox)
        ending = await run_script(
            sandbox,
            f'rm -f -- "$0"; {step.script}',  # Its text may give the task away.
            output,
            cwd=cwd if await sandbox.has_folder(cwd) else "/",  # The script may be what makes it.
            env=settings.env,
            timeout=settings.setup_timeout,
            login=login,
        )
        if ending.status != 0:
            how = "timed out" if ending.timed_out else f"exited with {ending.status}"
            offline = container.blueprint and container.blueprint.spec.network == NONE
            if offline and step.name == "setup":
                how += ', and had no network: for downloads, ask for `network: "public"`'
            raise BadRequest(f"{step.name}: the script {how}. Its output:\n{output.text()}")

    async def hide_future(self, container: Container, cwd: str) -> Future:
        """Clean a new container, unless its image is known to have nothing to hide."""
        sandbox, key = container.sandbox, container.cache_key
        known = await self._cache.future(key, cwd)
        if known is Future.NOWHERE:
            return known
        user = await sandbox.root_user() if Ability.ROOT in self._runtime.abilities else None
        found = await hide_future(sandbox, cwd, user, self._settings.setup_timeout)
        if found is not known:
            await self._cache.note_future(key, cwd, found)
        return found

    async def stop(self, grace: float) -> None:
        """Finish removals, and leave the other containers running."""
        await self._background.stop(grace)
        for container in self.containers.values():
            container.sandbox.close()

    async def _start(
        self, container: Container, blueprint: Blueprint, replacing: Container | None
    ) -> None:
        if replacing:
            await self._remove(replacing)
        began = time.monotonic()
        main = () if blueprint.own_command else MAIN_PROCESS
        await self._disk.sample()
        self._watch_disk(container, new=True)
        if container.discarded:
            raise ContainerLost("the container was released")
        async with self._creates.passing(container):
            try:
                self._note(
                    container, await self._runtime.create(container.name, blueprint.spec, main)
                )
            except EngineUnavailable as error:
                log.warning("cannot create a container", error=str(error))
                metrics.ENGINE_ERRORS.labels("create").inc()
                raise
        await self._prepare(container, blueprint)
        metrics.START_SECONDS.observe(time.monotonic() - began)

    async def _prepare(
        self, container: Container, blueprint: Blueprint, login: Login | None = None
    ) -> None:
        try:
            for step in blueprint.steps:
                if step.name == HIDE_FUTURE.name:
                    await self.hide_future(container, blueprint.cwd)
                else:
                    began = time.monotonic()
                    await self.run_step(container, step, blueprint.cwd, login)
                    container.script_seconds += time.monotonic() - began
            await self._learn(container, blueprint)
        except OutOfDisk as error:
            raise error.as_refusal() from None
        except Wrecked as error:  # By a script, for which no agent or patch may get the blame.
            raise ContainerLost(str(error)) from None
        container.sandbox.exposed = False

    async def _learn(self, container: Container, blueprint: Blueprint) -> None:
        sandbox, key = container.sandbox, container.cache_key

        async def log_in() -> None:
            await install_login(sandbox, await self._cache.learn_login(key, sandbox))

        work = [
            log_in(),
            *(
                [self._cache.learn_base(key, blueprint.cwd, sandbox)]
                if blueprint.needs_base
                else []
            ),
        ]
        for result in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    def _watch_disk(self, container: Container, *, new: bool) -> None:
        def end(cause: ContainerLost) -> None:
            container.sandbox.evicted = cause
            if isinstance(cause, OutOfDisk):
                container.state = replace(container.state, out_of_disk=True, reason=str(cause))
                self.on_eviction(container)

        limit = container.blueprint.spec.disk if container.blueprint else 0
        self._disk.open(container.name, limit, lambda: container.sandbox.busy, end, new=new)
        container.sandbox.after_a_job = partial(self._disk.settle, container.name)

    def _started(self, _: asyncio.Task[None]) -> None:
        self.starting -= 1
        self.on_change()

    def _note(self, container: Container, state: ContainerState) -> None:
        container.state = state
        self.addresses.update(dict.fromkeys(state.addresses, container))

    def _condemn(self, container: Container) -> None:
        container.discarded = True
        self._creates.turn_back(container)
        container.sandbox.close()  # This also cuts short its preparation.

    async def _remove_and_release(self, container: Container) -> None:
        # Delay removal up to 2 s while slots are free, so that creates go first.
        for _ in range(_YIELD_STEPS):
            await asyncio.sleep(_YIELD_STEP if self._slots.free > 0 else 0)
            if not self.starting or self._slots.free <= 0 or self._slots.waiting:
                break
        await self._remove(container)
        self._slots.leaving -= 1
        self._slots.release()
        self.on_change()

    async def _remove(self, container: Container) -> None:
        if container.starting:
            # A removal that overtook the create would find nothing, and the container would stay.
            await asyncio.wait([container.starting])

        def note_failure(state: tenacity.RetryCallState) -> None:
            metrics.ENGINE_ERRORS.labels("remove").inc()
            if state.attempt_number == 1 and state.outcome:
                error = str(state.outcome.exception())
                log.warning("cannot remove a container yet", container=container.name, error=error)

        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(PoolError),
            wait=tenacity.wait_exponential(0.5, max=4),
            before_sleep=note_failure,
        ):
            with attempt:
                async with self._removals:
                    await self._runtime.remove(container.name)
        del self.containers[container.name]
        self._disk.close(container.name)
        for address in container.state.addresses:
            if self.addresses.get(address) is container:
                del self.addresses[address]
