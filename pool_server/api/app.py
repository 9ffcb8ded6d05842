"""A node's HTTP application."""

from collections.abc import Container

from aiohttp import web

from pool_server.api import files, routes  # noqa: F401 - They register their handlers.
from pool_server.api.access import Access
from pool_server.api.binder import NODE, node_routes
from pool_server.api.e2b import add_e2b
from pool_server.api.intake import BODIES, UPLOADS, Intake
from pool_server.api.middleware import guard
from pool_server.api.openenv import add_openenv
from pool_server.api.operator import openapi, page
from pool_server.api.relay import close_sockets_on_shutdown
from pool_server.config.server import AccessSettings
from pool_server.node.node import Node


def base_app(settings: AccessSettings, container_addresses: Container[str] = ()) -> web.Application:
    """What a node and a gateway share: access checks, the live page, OpenAPI and `/e2b`."""
    access = Access(settings, container_addresses)
    app = web.Application(middlewares=[guard(access)], client_max_size=settings.max_body)
    app[BODIES] = Intake(settings.max_body, "--max-body")
    app[UPLOADS] = Intake(max(settings.max_upload, settings.max_body), "--max-upload")
    app.add_routes([*page.routes(), *openapi.routes])
    add_e2b(app, access, settings)
    close_sockets_on_shutdown(app)
    return app


def make_app(node: Node, settings: AccessSettings) -> web.Application:
    app = base_app(settings, node.pool.fleet.addresses)
    app[NODE] = node
    app.add_routes(node_routes())
    add_openenv(app)
    return app
