"""A template is an image. A build only pulls it, and gives it a name and limits."""

import asyncio
import base64
from typing import Any, Self

from aiohttp import web
from pydantic import Field

from pool_client import Pool
from pool_protocol.errors import ImageNotFound, PoolError
from pool_protocol.fields import ImageName, Label
from pool_server.api.bodies import parse
from pool_server.api.e2b.calls import Message, NotServed, read

_REMEMBERED = 100_000
_POLL_SECONDS = 20
_DEFAULT_TAG = ":default"


class Limits(Message):
    cpu_count: int | None = Field(None, ge=1)
    memory_mb: int | None = Field(None, ge=1, alias="memoryMB")

    @property
    def options(self) -> dict[str, Any]:
        given = {"cpus": self.cpu_count, "memory": self.memory_mb and self.memory_mb << 20}
        return {name: value for name, value in given.items() if value}


class _Build(Limits):
    """Its id spells it out, so that nothing is kept between the first two calls of a build."""

    name: Label
    tags: list[Label] = Field([], max_length=8)

    @property
    def id(self) -> str:
        return base64.b16encode(self.model_dump_json(exclude_defaults=True).encode()).decode()

    @classmethod
    def of(cls, request: web.Request) -> Self:
        try:
            return parse(cls, base64.b16decode(request.match_info["build"]))
        except ValueError:
            raise ImageNotFound("this pool gave out no such build") from None

    @property
    def names(self) -> list[str]:
        return [self.name, *(f"{self.name.partition(':')[0]}:{tag}" for tag in self.tags)]


class _Recipe(Message):
    from_image: ImageName | None = None
    from_template: Label | None = None
    from_image_registry: Any = None
    steps: list[Any] = []
    start_cmd: str | None = None
    ready_cmd: str | None = None


class Templates:
    """The names of built templates. A framework that finds one missing builds it again."""

    def __init__(self) -> None:
        self._named: dict[str, dict[str, Any]] = {}

    def __contains__(self, name: str) -> bool:
        return name.removesuffix(_DEFAULT_TAG) in self._named

    def options(self, name: str) -> dict[str, Any]:
        """Those of a lease. A name that was never built is an image's."""
        name = name.removesuffix(_DEFAULT_TAG)
        return self._named.get(name) or {"image": name}

    def add(self, name: str, options: dict[str, Any]) -> None:
        self._named[name.removesuffix(_DEFAULT_TAG)] = options
        if len(self._named) > _REMEMBERED:
            del self._named[next(iter(self._named))]


TEMPLATES = web.AppKey("e2b_templates", Templates)


async def find(request: web.Request, _: Pool) -> web.Response:
    name = request.match_info["name"]
    if name not in request.app[TEMPLATES]:
        raise ImageNotFound("no template was built under this name")
    return web.json_response({"templateID": name, "public": False})


async def announce(request: web.Request, _: Pool) -> web.Response:
    build = await read(request, _Build)
    names = {"names": build.names, "aliases": [build.name], "tags": build.tags}
    reply = {"templateID": build.name, "buildID": build.id, "public": False, **names}
    return web.json_response(reply, status=202)


async def start_build(request: web.Request, _: Pool) -> web.Response:
    build, recipe = _Build.of(request), await read(request, _Recipe)
    if recipe.steps or recipe.start_cmd or recipe.ready_cmd:
        raise NotServed("a template's steps or start command", "build an image, and name that")
    if recipe.from_image_registry:
        raise NotServed("a template's registry login", "log the pool's machine in to it")
    templates = request.app[TEMPLATES]
    base = templates.options(recipe.from_template or "base")
    image = recipe.from_image or base["image"]
    for name in build.names:
        templates.add(name, {"image": image, **build.options})
    return web.Response(status=202)


async def build_status(request: web.Request, pool: Pool) -> web.Response:
    build, templates = _Build.of(request), request.app[TEMPLATES]
    if build.name not in templates:
        raise ImageNotFound("another process took this build, or the server has restarted since")
    reply: dict[str, Any] = {"status": "ready"}
    try:
        async with asyncio.timeout(_POLL_SECONDS):  # The pull goes on without us.
            await pool.prewarm(count=0, **templates.options(build.name))
    except TimeoutError:
        reply = {"status": "building"}
    except PoolError as error:
        reply = {"status": "error", "reason": {"message": str(error)}}
    ids = {"templateID": build.name, "buildID": build.id}
    return web.json_response({**ids, **reply, "logs": [], "logEntries": []})
