"""What the operator reads: the live page and the OpenAPI document."""

from aiohttp import web

from pool_server.api.operator import openapi, page


def add_page_routes(app: web.Application) -> None:
    """The live page and `/openapi.json`. They hold no data, so a gateway serves them too."""
    app.add_routes(page.routes())
    app.add_routes(openapi.routes)
