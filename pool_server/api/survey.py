"""`/survey`: what a gateway asks of a pool, so that it need remember nothing itself."""

from aiohttp import web
from pydantic import Field

from pool_protocol import wire
from pool_server.api.bodies import json_response, parse, read_body
from pool_server.api.routes import CALLS, SERVICE, base_url

MAX_KEYS = 4096
routes = web.RouteTableDef()


class SurveyRequest(wire.Request):
    keys: list[wire.Label] = Field([], max_length=MAX_KEYS)
    """Idempotency-Keys that are about to be sent to some pool."""


class Survey(wire.Reply):
    node: wire.NodeStatus
    fault: str | None = None
    """Why the node is not healthy."""
    room: int
    """Slots that a request would get without queueing, counting those that warm containers hold."""
    granted: int
    """Leases that a caller holds. Those that last for one evaluation are left out."""
    known: list[str]
    """Those of `keys` under which a call is running here, or has succeeded."""


@routes.post("/survey")
async def survey(request: web.Request) -> web.Response:
    keys = set(parse(SurveyRequest, await read_body(request)).keys)
    service, pool = request.app[SERVICE], request.app[SERVICE].pool
    known = await request.app[CALLS].known(keys) if keys else set()
    leases = pool.leases.open.values()
    known |= keys.intersection(lease.terms.origin for lease in leases)
    return json_response(
        Survey(
            node=service.status(base_url(request)).pool.nodes[0],
            fault=pool.health.fault,
            room=pool.slots.unclaimed + len(pool.spares.containers),
            granted=sum(lease.stored for lease in leases),
            known=list(known),
        )
    )
