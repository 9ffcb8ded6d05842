"""A gateway's HTTP application."""

import contextlib
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from pool_protocol.errors import EngineUnavailable
from pool_server.api.app import base_app
from pool_server.config.gateway import GatewaySettings
from pool_server.gateway import records, routes  # noqa: F401 - They register their handlers.
from pool_server.gateway.forwarding import gateway_routes
from pool_server.gateway.gateway import GATEWAY, Gateway
from pool_server.gateway.openenv import add_openenv

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def gateway_app(settings: GatewaySettings) -> AsyncIterator[web.Application]:
    gateway = Gateway(settings)
    async with contextlib.AsyncExitStack() as parts:
        parts.push_async_callback(gateway.link.session.close)
        parts.push_async_callback(gateway.surveyor.stop)
        parts.push_async_callback(gateway.notes.stop)
        await gateway.surveyor.start()
        healthy = sum(not node.fault for node in gateway.nodes)
        log.info("gateway ready", nodes=len(gateway.nodes.all), healthy=healthy)

        app = base_app(settings)
        app[GATEWAY] = gateway
        app.add_routes(gateway_routes())
        add_openenv(app)

        async def begin_stopping(_: web.Application) -> None:
            gateway.queue.close(EngineUnavailable("the gateway is stopping: try again"))

        app.on_shutdown.append(begin_stopping)
        yield app
