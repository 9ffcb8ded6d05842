"""A gateway's HTTP application."""

import contextlib
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from pool_protocol.errors import EngineUnavailable
from pool_server.api.access import Access
from pool_server.api.middleware import guard
from pool_server.api.operator import add_page_routes
from pool_server.flags import flag
from pool_server.gateway import records, routes
from pool_server.gateway.gateway import GATEWAY, Gateway
from pool_server.gateway.openenv import add_openenv
from pool_server.settings import Settings

log = structlog.get_logger()
# Whoever sets one of these counts on it, and a verdict or a container's isolation depends on it.
_FOR_NODES = (
    "tasks",
    "network",
    "eval_network",
    "hide_future",
    "protect_tests",
    "lease_ttl",
    "memory",
    "cpus",
    "env",
    "oci_runtime",
)


@contextlib.asynccontextmanager
async def gateway_app(settings: Settings) -> AsyncIterator[web.Application]:
    if ignored := [flag(name) for name in _FOR_NODES if name in settings.model_fields_set]:
        log.warning(f"a gateway runs no containers: set {', '.join(ignored)} on its nodes")
    gateway = Gateway(settings)
    async with contextlib.AsyncExitStack() as parts:
        parts.push_async_callback(gateway.link.session.close)
        parts.push_async_callback(gateway.surveyor.stop)
        await gateway.surveyor.start()
        healthy = sum(not node.fault for node in gateway.nodes)
        log.info("gateway ready", nodes=len(gateway.nodes.all), healthy=healthy)

        app = web.Application(
            middlewares=[guard(Access(settings))], client_max_size=settings.max_body
        )
        app[GATEWAY] = gateway
        app.add_routes(routes.routes)
        app.add_routes(records.routes)
        add_page_routes(app)
        add_openenv(app)

        async def begin_stopping(_: web.Application) -> None:
            gateway.queue.close(EngineUnavailable("the gateway is stopping: try again"))

        app.on_shutdown.append(begin_stopping)
        yield app
