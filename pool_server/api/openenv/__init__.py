"""OpenEnv: the pool's tasks as an environment, and the proxy to hosted ones."""

from collections.abc import AsyncIterator

from aiohttp import web

from pool_server.api.binder import NODE
from pool_server.api.openenv import catalog, http, proxy, socket
from pool_server.api.openenv.sessions import SESSIONS, Sessions


def add_openenv(app: web.Application) -> None:
    sessions = app[SESSIONS] = Sessions(app[NODE].pool)

    async def keep_sessions(_: web.Application) -> AsyncIterator[None]:
        await sessions.start()
        yield
        await sessions.stop()

    app.cleanup_ctx.append(keep_sessions)
    socket.hang_up_on_shutdown(app)
    for module in (http, socket, catalog, proxy):
        app.add_routes(module.routes)
