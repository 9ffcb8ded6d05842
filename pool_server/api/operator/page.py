"""The live page's files. They are public: the page asks for a token before it reads anything."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from pool_protocol.operations import Level
from pool_server.api.access import needs

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With Trusted Types and no policy, the browser refuses to read any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes() -> list[web.RouteDef]:
    contents = {
        file.name: file.read_bytes()
        for file in files(__package__).joinpath("static").iterdir()
        if PurePath(file.name).suffix in _TYPES
    }

    @needs(Level.PUBLIC)
    async def serve(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in contents:
            raise web.HTTPNotFound
        kind = _TYPES[PurePath(name).suffix]
        return web.Response(
            body=contents[name], content_type=kind, charset="utf-8", headers=_HEADERS
        )

    return [web.get("/", serve), web.get("/page/{name}", serve)]
