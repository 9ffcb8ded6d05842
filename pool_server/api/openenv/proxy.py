"""`/hosted/{lease_id}/{secret}/...`: the way to a hosted lease's own server."""

import contextlib

from aiohttp import hdrs, web
from yarl import URL

from pool_protocol.operations import Level
from pool_server.api.access import needs
from pool_server.api.binder import NODE
from pool_server.api.relay import Headers, Unreachable, relay, relay_session
from pool_server.hosting.hosted import LOG
from pool_server.hosting.tunnels import NotListening

routes = web.RouteTableDef()
SHORTEST_SILENCE = 20
# Each of these would speak for the whole of the pool's origin.
_ORIGIN_WIDE = (
    "set-cookie",
    "www-authenticate",
    "clear-site-data",
    "service-worker-allowed",
    "strict-transport-security",
    "alt-svc",
    "nel",
    "report-to",
    "access-control-",
)


@routes.route("*", "/hosted/{lease_id}/{secret}{tail:(/.*)?}")
@needs(Level.PUBLIC)
async def hosted(request: web.Request) -> web.StreamResponse:
    node = request.app[NODE]
    lease_id, secret = request.match_info["lease_id"], request.match_info["secret"]
    node.hosting.check_secret(lease_id, secret)
    below = request.rel_url.raw_path.split("/")[4:]
    with node.pool.leases.hold(lease_id) as lease:
        url = URL.build(
            scheme="http",
            authority=f"localhost:{lease.terms.port}",
            path="/" + "/".join(below),
            query_string=request.rel_url.raw_query_string,
            encoded=True,
        )
        session = relay_session(node.hosting.tunnels(lease))
        try:
            return await relay(
                request,
                session,
                url,
                adjust=lambda headers: _confine(headers, url, "../" * len(below) + secret),
                silence=max(lease.terms.ttl, SHORTEST_SILENCE),
            )
        except (Unreachable, NotListening) as error:
            if lease.terms.ended:
                raise node.pool.leases.why_gone(lease_id) from None
            await lease.container.sandbox.check_alive()
            raise Unreachable(f"{error}. The server's log is {LOG} in the container") from None
        finally:
            session.detach()  # The tunnels stay with the lease.


def _confine(headers: Headers, url: URL, root: str) -> None:
    """Keep a reply within its lease's URL. `root` is that URL, relative to the request's."""
    for name in {name for name in headers if name.lower().startswith(_ORIGIN_WIDE)}:
        headers.popall(name, None)
    headers.add("Content-Security-Policy", "sandbox")
    headers["X-Content-Type-Options"] = "nosniff"
    headers["Referrer-Policy"] = "no-referrer"
    if location := headers.get(hdrs.LOCATION):
        with contextlib.suppress(ValueError):
            target = url.join(URL(location))
            if target.host in ("localhost", "127.0.0.1", "0.0.0.0") and target.port == url.port:
                # Relative, so that it holds behind a gateway or another proxy too.
                headers[hdrs.LOCATION] = root + target.raw_path_qs
