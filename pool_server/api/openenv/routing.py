"""Every route of the environment is served at `/openenv` and at each episode's URL."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from pool_protocol.errors import BadRequest
from pool_protocol.operations import Level
from pool_server.api.access import needs
from pool_server.api.bodies import parse, read_body
from pool_server.api.openenv.sessions import SESSIONS

M = TypeVar("M", bound=BaseModel)
BASE = "/openenv"


class Routes(web.RouteTableDef):
    def serve(self, method: str, path: str, level: Level) -> Callable[[Handler], Handler]:
        """`level` is for the shared URL. An episode's own needs only the secret in it."""

        def register(handler: Handler) -> Handler:
            async def for_an_episode(request: web.Request) -> web.StreamResponse:
                request.app[SESSIONS].find(request.match_info["session_id"], by_alias=False)
                return await handler(request)

            self.route(method, BASE + path)(needs(level)(handler))
            own_path = f"{BASE}/episodes/{{session_id}}{path}"
            self.route(method, own_path)(needs(Level.PUBLIC)(for_an_episode))
            return handler

        return register


def session_named(request: web.Request, in_body: Any = None) -> str | None:
    name = request.match_info.get("session_id") or in_body or request.query.get("session_id")
    if name and not (isinstance(name, str) and len(name) <= 512):
        raise BadRequest("session_id: must be text of at most 512 characters")
    if name and not name.isprintable():
        raise BadRequest("session_id: must be printable")
    return name or None


def required_session(request: web.Request, in_body: Any = None) -> str:
    if not (name := session_named(request, in_body)):
        raise BadRequest(
            "session_id: reset first, and send the one that it returns. A client that cannot "
            "takes the reset's episode_url as its base URL"
        )
    return name


async def read_fields(request: web.Request) -> dict[str, Any]:
    return json_object(await read_body(request) or b"{}")


def json_object(text: bytes | str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise BadRequest("the message is not JSON") from None
    if not isinstance(value, dict):
        raise BadRequest("the message must be a JSON object")
    return value


def read_as(model: type[M], fields: Any) -> M:
    return parse(model, json.dumps(fields).encode())
