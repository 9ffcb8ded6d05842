"""From a request to a blueprint: the operator's limits, the image, and what is made of it."""

import contextlib
import hashlib
import json
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from pool_protocol.errors import BadRequest
from pool_protocol.fields import ARCHIVE, DEFAULT_CWD, canonical
from pool_protocol.network import NONE, PUBLIC
from pool_protocol.task import BUILT, IMAGES_FOLDER, Environment
from pool_server import stages
from pool_server.config.node import MIN_DISK, MIN_MEMORY, ContainerSettings
from pool_server.pool.blueprint import HIDE_FUTURE, Blueprint, Step
from pool_server.pool.disk_watch import DiskWatch
from pool_server.pool.image_cache import ImageCache
from pool_server.pool.images import Images
from pool_server.pool.workdirs import Workdirs
from pool_server.runtime import Ability, ContainerSpec, ImageInfo, Runtime, require
from pool_server.runtime.network import require_reachable
from pool_server.sandbox.history import Future
from pool_server.sandbox.programs import program

_ANY_DISK = 1 << 50
Build = Callable[[Blueprint, Step, str, float], Awaitable[ImageInfo | None]]
"""Runs a step in a container of a blueprint, and keeps the result under a name, if there is one."""


@dataclass(frozen=True, slots=True)
class Plan:
    blueprint: Blueprint
    graded_in: Environment
    """Where a patch from such a container is graded."""
    evaluation_blueprint: Blueprint
    image: ImageInfo | None
    """The image that the request named, where the runtime can show it."""
    guards: tuple[str, ...]


class Planner:
    def __init__(
        self,
        settings: ContainerSettings,
        runtime: Runtime,
        images: Images,
        cache: ImageCache,
        disk: DiskWatch,
        build: Build,
        workdirs: Workdirs,
    ) -> None:
        self._settings = settings
        self._runtime = runtime
        self._abilities = runtime.abilities
        self._images = images
        self._cache = cache
        self._disk = disk
        self._build = build
        self._workdirs = workdirs

    @contextlib.asynccontextmanager
    async def plan(
        self, wanted: Environment, *, evaluation: bool, wait: float, hosted: bool = False
    ) -> AsyncIterator[Plan]:
        """Obeys or refuses each field of `wanted`. The plan's images stay while the block lasts."""
        settings = self._settings
        cwd = posixpath.normpath(posixpath.join("/", wanted.cwd or DEFAULT_CWD))
        usual = settings.eval_network if evaluation or hosted else settings.network
        spec = self._spec(wanted, usual, await self._disk.usual_limit())
        blueprint, info = Blueprint(spec, cwd), None
        # Scripts are the worker's, not the agent's, and may need the network that it is denied.
        for_setup = wanted.network or settings.eval_network
        listed = blueprint.spec.allow if for_setup in (NONE, PUBLIC) else ()
        with contextlib.ExitStack() as pins:

            async def after(blueprint: Blueprint, step: Step) -> Blueprint:
                if Ability.SNAPSHOTS not in self._abilities:
                    return blueprint.with_step(step)
                require_no_volume(info, cwd, step.name)
                # Not the network: a patch is graded on another, with the same result of `setup`.
                recipe = json.dumps([blueprint.spec.image, step.script, cwd, settings.env])
                name = self._images.made_name(
                    step.name, hashlib.sha256(recipe.encode()).hexdigest()[:32]
                )
                pins.enter_context(self._images.pinned(name))
                builder = replace(blueprint.on_network(for_setup, listed), needs_base=False)
                made = await self._images.obtain(
                    name, lambda: self._build(builder, step, name, wait)
                )
                assert made
                return blueprint.on_image(made)

            if wanted.image.startswith(BUILT):
                require(self._runtime, Ability.BUILD, "image")
            if wanted.image.startswith(ARCHIVE):
                require(self._runtime, Ability.ARCHIVES, "image")
            if Ability.IMAGES in self._abilities:
                name = (
                    wanted.image if wanted.image.startswith("sha256:") else canonical(wanted.image)
                )
                pins.enter_context(self._images.pinned(name))
                with stages.stage("pull"):
                    info = await self._image(name, wanted, blueprint.spec)
                blueprint = blueprint.on_image(info)
            if wanted.cwd == IMAGES_FOLDER:
                cwd = (info.workdir or "/") if info else await self._workdirs.of(blueprint, wait)
                blueprint = replace(blueprint, cwd=cwd)
            # By id, so that a tag that moves changes nothing for a lease that has begun.
            same = {"image": blueprint.spec.image, "cwd": cwd, "env": None, "build": None}
            if wanted.setup and wanted.setup.strip():
                with stages.stage("setup"):
                    blueprint = await after(blueprint, Step("setup", wanted.setup))
            # From evaluations too, where a patch's code could read the fix as the tests run.
            hidden = settings.hide_future if wanted.hide_future is None else wanted.hide_future
            own = _own_steps(wanted, evaluation)
            if hidden and own and not wanted.hide_future_first:
                own += (HIDE_FUTURE,)
            elif hidden:
                blueprint = await self._without_future(blueprint, pins, wait)
            to_warm = blueprint.on_network(settings.eval_network)
            blueprint = replace(blueprint, preparation=own)
            agents_own = {} if evaluation else dict.fromkeys(("network", "allow"))
            yield Plan(
                blueprint,
                wanted.model_copy(update=same | agents_own),
                blueprint if evaluation else to_warm,
                info,
                ("hide_future",) if hidden else (),
            )

    async def _image(self, name: str, wanted: Environment, spec: ContainerSpec) -> ImageInfo:
        if not (wanted.build and name.startswith(BUILT)):
            return await self._images.pulled(name)
        proxies = (
            each for each in self._settings.env.items() if each[0].lower().endswith("_proxy")
        )
        return await self._images.built(wanted.build, replace(spec, env=tuple(proxies)))

    async def _without_future(
        self, blueprint: Blueprint, pins: contextlib.ExitStack, wait: float
    ) -> Blueprint:
        """The image itself if it has nothing to hide, else a cleaned one, else a step in each."""
        if Ability.SNAPSHOTS not in self._abilities:
            return blueprint.with_step(HIDE_FUTURE)
        image, cwd = blueprint.spec.image, blueprint.cwd
        if await self._cache.future(image, cwd) in (None, Future.IMAGE):
            recipe = "\0".join((image, cwd, program("hide_future"))).encode()
            name = self._images.made_name("hide_future", hashlib.sha256(recipe).hexdigest()[:32])
            pins.enter_context(self._images.pinned(name))
            if made := await self._images.obtain(
                name, lambda: self._build(blueprint, HIDE_FUTURE, name, wait)
            ):
                return blueprint.on_image(made)
        if await self._cache.future(image, cwd) is Future.NOWHERE:
            return blueprint
        return blueprint.with_step(HIDE_FUTURE)

    def for_parsers(self, wait: float) -> contextlib.AbstractAsyncContextManager[Plan]:
        image = self._settings.parser_image
        wanted = Environment(image=image, cwd="/", network=NONE, hide_future=False)
        return self.plan(wanted, evaluation=True, wait=wait)

    def _spec(self, request: Environment, usual_network: str, usual_disk: int) -> ContainerSpec:
        settings = self._settings
        network, allow = request.network or usual_network, tuple(request.allow or ())
        offered = dict.fromkeys((usual_network, NONE, *settings.allow_networks))
        if network not in offered or network == "allow":
            names = ", ".join(name for name in offered if name != "allow")
            raise BadRequest(
                f"network: this pool allows {names}, not {network!r} (--allow-networks)"
            )
        if allow:
            require(self._runtime, Ability.ALLOW, "allow")
            require_reachable(allow)
            if "allow" not in offered:
                raise BadRequest("allow: this pool takes no allow lists (--allow-networks)")
            if network not in (NONE, PUBLIC):
                raise BadRequest(
                    f"allow: give it only with network `none` or `public`, not {network!r}"
                )
        if request.memory is not None:
            require(self._runtime, Ability.MEMORY_LIMIT, "memory")
        if request.cpus:
            require(self._runtime, Ability.CPU_LIMIT, "cpus")
        memory = settings.memory if request.memory is None else request.memory
        most_memory = settings.max_memory or settings.memory
        if request.memory is None:
            memory = min(memory, most_memory)
        elif not MIN_MEMORY <= memory <= most_memory:
            raise BadRequest(
                f"memory: must be from {MIN_MEMORY >> 20}m to {most_memory >> 20}m (--max-memory)"
            )
        most_cpus = settings.max_cpus or settings.cpus
        if request.cpus and request.cpus > most_cpus:
            raise BadRequest(f"cpus: must be at most {most_cpus:g} (--max-cpus)")
        cpus = request.cpus or min(settings.cpus, most_cpus)
        disk = usual_disk if request.disk is None else request.disk
        most_disk = settings.max_disk or _ANY_DISK
        if not MIN_DISK <= disk <= most_disk:
            raise BadRequest(
                f"disk: must be from {MIN_DISK >> 20}m to {most_disk >> 20}m (--max-disk)"
            )
        later = request.grading_network if network in (NONE, PUBLIC) else None
        if later not in (None, *offered, settings.eval_network):
            raise BadRequest(f"network: the task's tests need {later!r} (--allow-networks)")
        if later not in (None, network):
            require(self._runtime, Ability.ALLOW, "network (the task's tests need another)")
        may_open = later == PUBLIC and Ability.ALLOW in self._abilities
        return ContainerSpec(
            request.image, network, memory, cpus, allow=allow, may_open=may_open, disk=disk
        )


def _own_steps(wanted: Environment, evaluation: bool) -> tuple[Step, ...]:
    name, script = "prepare", wanted.prepare or ""
    if evaluation and wanted.prepare_grading is not None:
        name, script = "prepare_grading", wanted.prepare_grading
    return (Step(name, script),) if script.strip() else ()


def require_no_volume(image: ImageInfo | None, cwd: str, action: str) -> None:
    for volume in image.volumes if image else ():
        inner, outer = sorted((f"{cwd}/", f"{volume.rstrip('/')}/"), key=len, reverse=True)
        if inner.startswith(outer):
            raise BadRequest(f"{action}: a snapshot would leave out the image's volume at {volume}")
