"""What every request goes through, on a pool and on a gateway: access, timing and errors."""

import asyncio
import time

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from pool_protocol.errors import BadRequest, PoolError
from pool_server import metrics
from pool_server.api.access import Access
from pool_server.api.bodies import error_response

log = structlog.get_logger()
REPLY_BEGUN = web.RequestKey("reply_begun", bool)
"""Set by a handler that has sent the headers of a streamed reply."""
_TIMERS = {path: metrics.REQUEST_SECONDS.labels(name) for path, name in metrics.TIMED.items()}


def guard(access: Access) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        began, timer = time.perf_counter(), _TIMERS.get(request.path)
        structlog.contextvars.clear_contextvars()
        try:
            access.check(request)
            response = await handler(request)
        except web.HTTPError as error:
            # The path is left out: a hosted lease's holds its secret.
            refusal = BadRequest(f"{error.reason}: GET /openapi.json lists the routes")
            response = error_response(refusal)
            response.set_status(error.status)
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
        except web.HTTPException:
            raise
        except Exception as error:
            response = _failure(request, error)
        if timer:
            timer.observe(seconds := time.perf_counter() - began)
            log.debug("call", route=request.path, status=response.status, seconds=round(seconds, 4))
        return response

    return guarded


def as_pool_error(error: Exception) -> PoolError:
    """Any other error is a bug. It is logged, and the caller learns only its type."""
    if isinstance(error, PoolError):
        return error
    log.error("call failed", exc_info=error)
    return PoolError(f"the pool failed with {type(error).__name__}: see its log")


def note_error(error: PoolError) -> None:
    metrics.ERRORS.labels(error.code if error.code != "pool_unreachable" else "internal").inc()
    say = log.warning if error.status >= 500 or error.status in (409, 410) else log.info
    say("call refused", code=error.code, error=str(error)[:500])


def _failure(request: web.Request, error: Exception) -> web.Response:
    if isinstance(error, ConnectionError) and not _connected(request):
        raise asyncio.CancelledError from error
    note_error(error := as_pool_error(error))
    if request.get(REPLY_BEGUN) and request.transport:
        # Part of a reply has gone out. Only a broken connection tells that it is not whole.
        request.transport.abort()
    return error_response(error)


def _connected(request: web.Request) -> bool:
    return request.transport is not None and not request.transport.is_closing()
