"""From a request to a blueprint: the operator's limits, the image, and what is made of it."""

import contextlib
import hashlib
import json
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from pool_protocol.errors import BadRequest
from pool_protocol.wire import DEFAULT_CWD, ContainerRequest
from pool_server.pool.blueprint import Blueprint, Step
from pool_server.pool.images import Images, canonical
from pool_server.runtime import ContainerSpec, ImageInfo
from pool_server.sandbox.programs import program
from pool_server.settings import MIN_MEMORY, Settings

Build = Callable[[Blueprint, Step, str, float], Awaitable[ImageInfo]]
"""Runs a step in a container of a blueprint, and keeps the result under a name."""


@dataclass(frozen=True, slots=True)
class Plan:
    blueprint: Blueprint
    evaluation: Blueprint
    """What a patch from such a container is graded in."""
    image: ImageInfo | None
    """The image that the request named, where the runtime can show it."""


class Planner:
    def __init__(self, settings: Settings, images: Images | None, build: Build) -> None:
        self._settings = settings
        self._images = images
        self._build = build

    @contextlib.asynccontextmanager
    async def plan(
        self, image: str, request: ContainerRequest, *, evaluation: bool, wait: float
    ) -> AsyncIterator[Plan]:
        """The plan's images stay for as long as the block lasts."""
        settings = self._settings
        spec = self._spec(image, request, evaluation)
        cwd = posixpath.normpath(posixpath.join("/", request.cwd or DEFAULT_CWD))
        blueprint, info = Blueprint(spec, cwd), None
        # Scripts are the worker's, not the agent's, and may need the network that it is denied.
        script_network = request.network or settings.eval_network
        with contextlib.ExitStack() as pins:

            async def after(blueprint: Blueprint, step: Step) -> Blueprint:
                if self._images is None or info is None:
                    return replace(blueprint, steps=(*blueprint.steps, step))
                require_no_volume(info, cwd, step.name)
                recipe = json.dumps([blueprint.spec.image, step.script, cwd, settings.env])
                name = self._images.made_name(
                    step.name, hashlib.sha256(recipe.encode()).hexdigest()[:32]
                )
                pins.enter_context(self._images.pinned(name))
                builder = replace(blueprint.on_network(script_network), needs_base=False)
                made = await self._images.obtain(
                    name, lambda: self._build(builder, step, name, wait)
                )
                return blueprint.on_image(made)

            if self._images:
                name = image if image.startswith("sha256:") else canonical(image)
                pins.enter_context(self._images.pinned(name))
                info = await self._images.pulled(name)
                blueprint = blueprint.on_image(info)
            if request.setup and request.setup.strip():
                blueprint = await after(blueprint, Step("setup", request.setup))
            # Evaluations keep their history unless told: a script may take its tests from there.
            graded_in = blueprint if evaluation else blueprint.on_network(settings.eval_network)
            by_default = settings.hide_future and not evaluation
            if by_default if request.hide_future is None else request.hide_future:
                blueprint = await after(blueprint, Step("hide_future", program("hide_future")))
            yield Plan(blueprint, blueprint if evaluation else graded_in, info)

    def _spec(self, image: str, request: ContainerRequest, evaluation: bool) -> ContainerSpec:
        settings = self._settings
        usual = settings.eval_network if evaluation else settings.network
        network = request.network or usual
        allowed = dict.fromkeys((usual, "none", *settings.allow_networks))
        if network not in allowed:
            raise BadRequest(
                f"network: this pool allows {', '.join(allowed)}, not {network!r} "
                "(--allow-networks)"
            )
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
        return ContainerSpec(image, network, memory, request.cpus or min(settings.cpus, most_cpus))


def require_no_volume(image: ImageInfo, cwd: str, action: str) -> None:
    for volume in image.volumes:
        inner, outer = sorted((f"{cwd}/", f"{volume.rstrip('/')}/"), key=len, reverse=True)
        if inner.startswith(outer):
            raise BadRequest(f"{action}: a snapshot would leave out the image's volume at {volume}")
