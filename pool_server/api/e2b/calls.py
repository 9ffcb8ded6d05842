"""What every E2B call goes through: its credentials, its message, and errors in E2B's forms."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from pool_client import Box, Pool
from pool_protocol import errors
from pool_protocol.errors import BadRequest, PoolError, TooLarge
from pool_protocol.operations import Level
from pool_server.api.access import needs
from pool_server.api.bodies import parse, read_body
from pool_server.api.e2b.keys import Keys
from pool_server.api.middleware import as_pool_error

M = TypeVar("M", bound=BaseModel)
KEYS = web.AppKey("e2b_keys", Keys)
OWN_POOL = web.AppKey("e2b_pool", asyncio.Future[Pool])
"""A client of this very server, from the moment that it listens."""
GONE = (errors.LeaseNotFound, errors.LeaseExpired, errors.ContainerLost)

_STREAM = "application/connect+json"
_LAST_FRAME = 2
# `unavailable` is left for a sandbox that is gone: the SDK reports it as a timeout.
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    413: "invalid_argument",
    501: "unimplemented",
}


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class NotServed(PoolError):
    status = 501

    def __init__(self, what: str, cure: str = "docs/e2b.md lists what it does") -> None:
        super().__init__(f"swe-pool does not serve {what}: {cure}")


class Refusal(PoolError):
    """An error that the SDK knows by a Connect code which no error of the pool maps to."""

    status = 409

    def __init__(self, connect_code: str, message: str) -> None:
        super().__init__(message)
        self.connect_code = connect_code


@dataclass(frozen=True)
class Call:
    """A call to one sandbox."""

    http: web.Request
    box: Box

    @property
    def user(self) -> str | None:
        """The Unix user. A file's URL names it, and an RPC sends it as a Basic login."""
        if name := self.http.query.get("username"):
            return name
        encoded = self.http.headers.get(hdrs.AUTHORIZATION, "").removeprefix("Basic ")
        try:
            return base64.b64decode(encoded, validate=True).decode().removesuffix(":") or None
        except ValueError:
            raise BadRequest("Authorization: must be a Basic login that names a user") from None

    async def messages(self, model: type[M]) -> AsyncIterator[M]:
        """A streaming RPC's messages. Each comes behind a flag byte and its length."""
        content = self.http.content
        try:
            while flag := await content.read(1):
                length = int.from_bytes(await content.readexactly(4))
                if flag != b"\0":
                    raise NotServed("compressed or binary messages", "send plain JSON")
                if length > self.http.client_max_size:
                    raise TooLarge("the message is past this pool's limit (--max-body)")
                yield parse(model, await content.readexactly(length))
        except (asyncio.IncompleteReadError, web.RequestPayloadError):
            raise BadRequest("the body is cut short or wrongly encoded") from None

    async def message(self, model: type[M]) -> M:
        if self.http.content_type != _STREAM:
            return await read(self.http, model)
        async for first in self.messages(model):
            return first
        raise BadRequest("the body holds no message")


Send = Callable[[dict[str, Any]], Awaitable[None]]


async def read(request: web.Request, model: type[M]) -> M:
    return parse(model, await read_body(request) or b"{}")


def api(handle: Callable[[web.Request, Pool], Awaitable[web.StreamResponse]]) -> Handler:
    """A route of `E2B_API_URL`, which takes the API key."""

    async def handler(request: web.Request) -> web.StreamResponse:
        try:
            request.app[KEYS].check_api_key(request)
            return await handle(request, await request.app[OWN_POOL])
        except Exception as error:
            return _plain_error(_to_report(error), gone=404)

    return needs(Level.PUBLIC)(handler)


def plain(handle: Callable[[Call], Awaitable[web.StreamResponse]]) -> Handler:
    """A route of `E2B_SANDBOX_URL` that is no RPC."""

    async def handler(request: web.Request) -> web.StreamResponse:
        try:
            return await handle(await _call(request))
        except Exception as error:
            return _plain_error(_to_report(error), gone=502)

    return needs(Level.PUBLIC)(handler)


def unary(handle: Callable[[Call], Awaitable[dict[str, Any]]]) -> Handler:
    async def handler(request: web.Request) -> web.StreamResponse:
        try:
            return web.json_response(await handle(await _call(request)))
        except Exception as failure:
            error = _to_report(failure)
            status = 503 if isinstance(error, GONE) else error.status
            return web.json_response(_connect_error(error), status=status)

    return needs(Level.PUBLIC)(handler)


def streaming(handle: Callable[[Call, Send], Awaitable[None]]) -> Handler:
    async def handler(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: _STREAM})

        async def send(message: dict[str, Any], flag: int = 0) -> None:
            await response.prepare(request)
            body = json.dumps(message).encode()
            await response.write(bytes([flag]) + len(body).to_bytes(4) + body)

        ending = {}
        try:
            await handle(await _call(request), send)
        except Exception as failure:
            error = _to_report(failure)
            if error.status in (401, 403) and not response.prepared:
                return web.json_response(_connect_error(error), status=error.status)
            ending["error"] = _connect_error(error)
        await send(ending, _LAST_FRAME)
        return response

    return needs(Level.PUBLIC)(handler)


async def _call(request: web.Request) -> Call:
    sandbox_id = request.app[KEYS].opened_sandbox(request)
    return Call(request, (await request.app[OWN_POOL]).attach(sandbox_id))


def _to_report(error: Exception) -> PoolError:
    if isinstance(error, ConnectionError):  # The caller has left.
        raise error
    return as_pool_error(error)


def _plain_error(error: PoolError, gone: int) -> web.Response:
    status, message = error.status, str(error)
    if isinstance(error, GONE):  # The SDK looks for the words "was not found".
        status, message = gone, f"the sandbox was not found: {error}"
    return web.json_response({"code": status, "message": message}, status=status)


def _connect_error(error: PoolError) -> dict[str, str]:
    if isinstance(error, GONE):  # In E2B's words, which callers may look for.
        message = f"the sandbox was killed or reached its end of life: {error}"
        return {"code": "unavailable", "message": message}
    if isinstance(error, Refusal):
        return {"code": error.connect_code, "message": str(error)}
    return {"code": _CODES.get(error.status, "internal"), "message": str(error)}
