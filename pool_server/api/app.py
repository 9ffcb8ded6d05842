"""A node's HTTP application."""

from aiohttp import web

from pool_server.api import files, routes  # noqa: F401 - They register their handlers.
from pool_server.api.access import Access
from pool_server.api.binder import NODE, node_routes
from pool_server.api.middleware import guard
from pool_server.api.openenv import add_openenv
from pool_server.api.operator import add_page_routes
from pool_server.config.server import AccessSettings
from pool_server.node.node import Node


def make_app(node: Node, settings: AccessSettings) -> web.Application:
    access = Access(settings, node.pool.fleet.addresses)
    app = web.Application(middlewares=[guard(access)], client_max_size=settings.max_body)
    app[NODE] = node
    app.add_routes(node_routes())
    add_page_routes(app)
    add_openenv(app)
    return app
