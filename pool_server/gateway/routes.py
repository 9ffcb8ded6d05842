"""The protocol's routes. Each goes to the node that its id names, to one with room, or to all."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import from_json, to_json

from pool_protocol import wire
from pool_protocol.errors import BadRequest, FileNotFound, ImageNotFound, LeaseNotFound, PoolError
from pool_server.api.access import Level, needs
from pool_server.api.bodies import body_pieces, json_response, parse, read_body
from pool_server.api.routes import VERSION, base_url, idempotency_key
from pool_server.gateway import metrics
from pool_server.gateway.gateway import GATEWAY, after_effect, key_header, respond
from pool_server.gateway.link import KEY, Call, NoAnswer, Reply, post
from pool_server.gateway.nodes import Node, in_order
from pool_server.gateway.queue import Ticket
from pool_server.pool.images import canonical
from pool_server.service import is_evaluation

routes = web.RouteTableDef()


class DrainRequest(wire.DrainRequest):
    node: str | None = None
    """A URL from `--exec-server-urls`. Left out, it means every node."""


def _changed(body: bytes, **fields: Any) -> bytes:
    """Fields that this version does not know stay, for the node to judge."""
    return to_json(from_json(body) | fields)


def _for_lease(request: web.Request, body: bytes) -> tuple[Node, Call]:
    node, own_id = request.app[GATEWAY].nodes.holding(parse(wire.LeaseRequest, body).lease_id)
    return node, Call("POST", request.path, _changed(body, lease_id=own_id), key_header(request))


def _granted(request: web.Request, reply: Reply) -> web.Response:
    fields = reply.checked()
    for lease in fields.get("leases", [fields]):
        if lease.get("url"):
            id_and_secret = lease["url"].partition("/hosted/")[2]
            lease["url"] = f"{base_url(request)}/hosted/{reply.node.public_id(id_and_secret)}"
    return respond(fields)


def _ticket(request: web.Request, asked: wire.ContainerRequest, image: str, size: int) -> Ticket:
    wait = request.app[GATEWAY].settings.queue_wait if asked.wait is None else asked.wait
    evaluation = isinstance(asked, wire.EvaluateRequest) or is_evaluation(asked)
    count = asked.count if isinstance(asked, wire.AllocateGroupRequest) else 1
    return Ticket(canonical(image), wait, count, evaluation, size)


@routes.post("/allocate")
@routes.post("/allocate_group")
async def allocate(request: web.Request) -> web.Response:
    body, key = await read_body(request), idempotency_key(request)
    group = request.path == "/allocate_group"
    asked = parse(wire.AllocateGroupRequest if group else wire.AllocateRequest, body)
    # The queue is here, where any node's free slot can serve it. With a key of ours, a call whose
    # connection broke can be sent again.
    body = _changed(body, wait=0)
    call = Call("POST", request.path, body, {KEY: key or secrets.token_hex(16)}, movable=True)
    ticket = _ticket(request, asked, asked.image, len(body))
    return _granted(request, await request.app[GATEWAY].placement.place(ticket, call, key))


@routes.post("/evaluate")
async def evaluate(request: web.Request) -> web.Response:
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.EvaluateRequest, body)
    if asked.lease_id:
        node, call = _for_lease(request, body)
        del asked, body
        reply = await gateway.wait_out(request, lambda: gateway.link.ask(node, call))
        return respond(reply.checked())
    # With only an instance_id, the image is in the nodes' --tasks.
    task = (asked.instance_id or "").removesuffix(wire.EVALUATION_SUFFIX)
    if not (asked.image or task):
        raise BadRequest("lease_id: give it, or an image, or an instance_id from --tasks")
    ticket = _ticket(request, asked, asked.image or task, len(body))
    ticket.names_image = bool(asked.image)
    call = Call("POST", "/evaluate", _changed(body, wait=0), key_header(request))
    del asked, body
    reply = await gateway.placement.place(ticket, call, idempotency_key(request))
    return respond(reply.checked())


@routes.post("/prewarm")
async def prewarm(request: web.Request) -> web.Response:
    """On the nodes that the image's leases will go to, each taking what the last could not."""
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.PrewarmRequest, body)
    await gateway.surveyor.look()
    ready: int | None = None
    refusals: list[PoolError] = []
    nodes = in_order((node for node in gateway.nodes if node.open), canonical(asked.image))
    if asked.count:
        nodes = [node for node in nodes if node.room > 0] or nodes[:1]
    while nodes and (ready is None or ready < asked.count):
        rest = _changed(body, count=asked.count - (ready or 0))
        try:
            reply = await gateway.link.ask(nodes.pop(0), Call("POST", "/prewarm", rest))
            ready = (ready or 0) + reply.checked()["ready"]
        except PoolError as error:
            if not (error.retryable or isinstance(error, ImageNotFound)):
                raise
            refusals.append(error)
            lacking = await gateway.placement.ruled_out_by(error, canonical(asked.image))
            nodes = [node for node in nodes if node not in lacking]
    if ready is None:
        raise refusals[0] if refusals else gateway.nodes.none_open()
    return json_response(wire.PrewarmReply(ready=ready))


@routes.post("/exec")
async def execute(request: web.Request) -> web.StreamResponse:
    node, call = _for_lease(request, await read_body(request))
    try:
        return await request.app[GATEWAY].link.pass_on(request, node, call)
    except NoAnswer as error:
        raise after_effect(error, call) from None


@routes.post("/fork")
async def fork(request: web.Request) -> web.Response:
    node, call = _for_lease(request, await read_body(request))
    try:
        return _granted(request, await request.app[GATEWAY].link.ask(node, call))
    except NoAnswer as error:
        raise after_effect(error, call) from None


@routes.post("/heartbeat")
async def heartbeat(request: web.Request) -> web.StreamResponse:
    node, call = _for_lease(request, await read_body(request))
    return await request.app[GATEWAY].link.pass_on(request, node, call)


@routes.post("/diff")
async def diff(request: web.Request) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    node, call = _for_lease(request, await read_body(request))
    return await gateway.wait_out(request, lambda: gateway.link.pass_on(request, node, call))


def _for_file(request: web.Request) -> tuple[Node, str]:
    asked = parse(wire.FileRequest, dict(request.query))
    node, own_id = request.app[GATEWAY].nodes.holding(asked.lease_id)
    return node, "/files?" + urlencode({**request.query, "lease_id": own_id})


@routes.get("/files", allow_head=False)
async def read_file(request: web.Request) -> web.StreamResponse:
    node, path = _for_file(request)
    return await request.app[GATEWAY].link.pass_on(request, node, Call("GET", path))


@routes.put("/files")
async def write_file(request: web.Request) -> web.StreamResponse:
    node, path = _for_file(request)
    faults: list[PoolError] = []

    async def pieces() -> AsyncIterator[bytes]:
        try:
            async for piece in body_pieces(request):
                yield piece
        except PoolError as error:  # aiohttp reports it as a broken connection.
            faults.append(error)
            raise

    call = Call("PUT", path, pieces(), key_header(request))
    try:
        return await request.app[GATEWAY].link.pass_on(request, node, call)
    except NoAnswer as error:
        raise (faults[0] if faults else after_effect(error, call)) from None


@routes.post("/close")
async def close(request: web.Request) -> web.Response:
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.CloseRequest, body)
    if asked.lease_id:
        try:
            node, call = _for_lease(request, body)
        except LeaseNotFound:
            return json_response(wire.CloseReply())
        replies, unreachable = [await gateway.link.ask(node, call)], list[str]()
    else:
        if asked.key:
            gateway.placement.abandon(asked.key)
        replies, unreachable = await gateway.ask_all(Call("POST", "/close", body))
    if gateway.queue:
        gateway.surveyor.hurry()
    closed = sum(reply.checked()["closed"] for reply in replies)
    return respond(wire.CloseReply(closed=closed).model_dump(), unreachable)


@routes.post("/drain")
async def drain(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    asked = parse(DrainRequest, await read_body(request) or b"{}")
    call = post("/drain", draining=asked.draining)
    if asked.node is None:
        replies, unreachable = await gateway.ask_all(call)
    else:
        replies, unreachable = [await gateway.link.ask(gateway.nodes.at(asked.node), call)], []
    for reply in replies:
        reply.checked()
    return respond((await gateway.status()).model_dump(), unreachable)


@routes.get("/healthz")
@needs(Level.PUBLIC)
async def healthz(request: web.Request) -> web.Response:
    """From the last survey: anyone may call this, so it must cost the nodes nothing."""
    nodes = request.app[GATEWAY].nodes
    if all(node.fault for node in nodes):
        raise nodes.none_healthy()
    return json_response(wire.HealthReply(version=VERSION))


@routes.get("/status")
@needs(Level.READ)
async def status(request: web.Request) -> web.Response:
    return json_response(await request.app[GATEWAY].status())


@routes.get("/images")
@needs(Level.READ)
async def images(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    if not (found := await gateway.placement.images()):
        raise gateway.nodes.none_healthy()
    names = await asyncio.to_thread(lambda: sorted(set[str]().union(*found.values())))
    unreachable = [node.url for node in gateway.nodes if node not in found]
    return respond(wire.ImagesReply(images=names, count=len(names)).model_dump(), unreachable)


@routes.get("/metrics")
@needs(Level.READ)
async def prometheus(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    await gateway.surveyor.look()
    body = metrics.render(gateway.nodes, len(gateway.queue))
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})


@routes.get("/evaluations/{evaluation_id}/log", allow_head=False)
@needs(Level.READ)
async def evaluation_log(request: web.Request) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    node, own_id = gateway.nodes.holding(request.match_info["evaluation_id"], FileNotFound)
    part = {"Range": request.headers["Range"]} if "Range" in request.headers else {}
    call = Call("GET", f"/evaluations/{quote(own_id, safe='')}/log", headers=part)
    return await gateway.link.pass_on(request, node, call)
