"""Episodes over HTTP. Unlike a stock OpenEnv server's, these routes keep state, by session."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

from aiohttp import web
from pydantic_core import to_json

from pool_protocol.errors import LeaseNotFound
from pool_protocol.openenv import SweAction, SweReset
from pool_protocol.operations import Level, Repeat
from pool_server.api.binder import answer_once, base_url
from pool_server.api.openenv import routing
from pool_server.api.openenv.episodes import Episodes
from pool_server.api.openenv.routing import BASE, Routes, read_as, required_session, session_named
from pool_server.api.openenv.sessions import SESSIONS
from pool_server.pool.calls import Encoded

routes = Routes()


@routes.serve("POST", "/reset", Level.FULL)
async def reset(request: web.Request) -> web.StreamResponse:
    fields = await routing.read_fields(request)
    named, asked = session_named(request, fields.get("session_id")), read_as(SweReset, fields)
    sessions, own_url = request.app[SESSIONS], "session_id" in request.match_info

    async def work() -> dict[str, Any]:
        try:
            session, is_new = sessions.find(named or ""), False
        except LeaseNotFound:
            if own_url:
                raise
            session, is_new = sessions.new(named), True
        try:
            result = await Episodes(request.app, session).reset(asked, same_task=own_url)
        except BaseException:
            if is_new:  # The caller never got its id.
                sessions.close(session)
            raise
        name = session.name(named)
        url = f"{base_url(request)}{BASE}/episodes/{quote(name, safe='')}"
        return dict(result, session_id=name, episode_url=url, state=session.record.state)

    return await _at_most_once(request, Repeat.GRANT, fields, work)


@routes.serve("POST", "/step", Level.FULL)
async def step(request: web.Request) -> web.StreamResponse:
    fields = await routing.read_fields(request)
    name = required_session(request, fields.get("session_id"))
    session = request.app[SESSIONS].find(name)
    envelope = ("session_id", "request_id", "timeout_s")
    given = fields.get("action", {key: fields[key] for key in fields if key not in envelope})
    if isinstance(given, dict) and given.get("timeout") is None:
        given = given | {"timeout": fields.get("timeout_s")}
    action = read_as(SweAction, given)

    async def work() -> dict[str, Any]:
        result = await Episodes(request.app, session).step(action)
        state = session.record.state
        return dict(result, session_id=name, success=result.reward == 1, state=state)

    # A step goes on when its caller hangs up, and the same request sent again joins it.
    return await _at_most_once(
        request, Repeat.RESTARTABLE if action.submit else Repeat.EFFECT, fields, work
    )


@routes.serve("GET", "/state", Level.FULL)
async def state(request: web.Request) -> web.Response:
    session = request.app[SESSIONS].find(required_session(request))
    return web.json_response(text=Episodes(request.app, session).state().model_dump_json())


@routes.serve("POST", "/close", Level.FULL)
async def close(request: web.Request) -> web.Response:
    sessions, fields = request.app[SESSIONS], await routing.read_fields(request)
    with contextlib.suppress(LeaseNotFound):
        sessions.close(sessions.find(required_session(request, fields.get("session_id"))))
    return web.json_response({"ok": True})


async def _at_most_once(
    request: web.Request,
    repeat: Repeat,
    fields: dict[str, Any],
    work: Callable[[], Awaitable[dict[str, Any]]],
) -> web.StreamResponse:
    """Unlike the pool's own replies, these keep their nulls: clients index `reward`."""

    async def encoded() -> Encoded:
        return Encoded(200, to_json(await work()))

    return await answer_once(
        request, repeat, json.dumps([request.path_qs, fields | {"wait": None}]), encoded
    )
