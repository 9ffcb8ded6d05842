"""The E2B protocol, under `/e2b`.

It is an adapter on the public client, and calls the server that it runs in. So one implementation
serves a node and a gateway, and all that is known of a sandbox is in its lease.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NoReturn

from aiohttp import web

from pool_client import Pool
from pool_server.api.access import Access
from pool_server.api.e2b import files, processes, sandboxes, templates
from pool_server.api.e2b.calls import KEYS, OWN_POOL, NotServed, api, plain, streaming, unary
from pool_server.api.e2b.keys import Keys
from pool_server.api.e2b.options import IN_A_ROUTE
from pool_server.config.server import AccessSettings


async def _no_route(request: web.Request, _: Pool) -> NoReturn:
    raise NotServed(f"E2B's {request.method} /{request.match_info['rest'][:200]}")


async def _no_watching(*_: object) -> NoReturn:
    raise NotServed("the watching of folders", "poll with files.list")


_ROUTES = {
    "POST /sandboxes": api(sandboxes.create),
    "POST /v2/sandboxes": api(sandboxes.create),
    "GET /v2/sandboxes": api(sandboxes.list_all),
    "GET /sandboxes/{id}": api(sandboxes.describe),
    "DELETE /sandboxes/{id}": api(sandboxes.kill),
    "POST /sandboxes/{id}/connect": api(sandboxes.connect),
    "POST /v2/sandboxes/{id}/connect": api(sandboxes.connect),
    "POST /sandboxes/{id}/timeout": api(sandboxes.set_timeout),
    "PUT /sandboxes/{id}/network": api(sandboxes.update_network),
    "GET /templates/aliases/{name}": api(templates.find),
    "POST /v3/templates": api(templates.announce),
    "POST /v2/templates/{name:.+}/builds/{build}": api(templates.start_build),
    "GET /templates/{name:.+}/builds/{build}/status": api(templates.build_status),
    "GET /health": plain(sandboxes.health),
    "GET /files": plain(files.download),
    "POST /files": plain(files.upload),
    "POST /process.Process/Start": streaming(processes.start),
    "POST /process.Process/Connect": streaming(processes.connect),
    "POST /process.Process/StreamInput": streaming(processes.stream_input),
    "POST /process.Process/List": unary(processes.list_all),
    "POST /process.Process/SendInput": unary(processes.send_input),
    "POST /process.Process/CloseStdin": unary(processes.close_stdin),
    "POST /process.Process/SendSignal": unary(processes.send_signal),
    "POST /process.Process/Update": unary(processes.update),
    "POST /filesystem.Filesystem/Stat": unary(files.stat),
    "POST /filesystem.Filesystem/ListDir": unary(files.list_dir),
    "POST /filesystem.Filesystem/MakeDir": unary(files.make_dir),
    "POST /filesystem.Filesystem/Move": unary(files.move),
    "POST /filesystem.Filesystem/Remove": unary(files.remove),
    "POST /filesystem.Filesystem/WatchDir": streaming(_no_watching),
    "POST /filesystem.Filesystem/CreateWatcher": unary(_no_watching),
    "* /{rest:.*}": api(_no_route),
}


def add_e2b(app: web.Application, access: Access, settings: AccessSettings) -> None:
    app[KEYS] = Keys(access, settings)
    app[OWN_POOL] = asyncio.Future()
    app[templates.TEMPLATES] = templates.Templates()
    for route, handler in _ROUTES.items():
        method, path = route.split()
        app.router.add_route(method, f"/e2b{IN_A_ROUTE}{path}", handler)


@contextlib.asynccontextmanager
async def own_listener(runner: web.AppRunner) -> AsyncIterator[None]:
    """The adapter's way to the server.

    It is a loopback port of its own, because the public one may have TLS, and closes while calls
    are still in flight.
    """
    assert runner.server
    app, loop = runner.app, asyncio.get_running_loop()
    listener = await loop.create_server(runner.server, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    with contextlib.closing(listener):
        async with Pool(url, app[KEYS].own_token) as pool:
            app[OWN_POOL].set_result(pool)
            yield
