"""The operations that go to a node with room, or to all of them."""

import asyncio
import secrets

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST

from pool_protocol import operations as op
from pool_protocol import wire
from pool_protocol.errors import BadRequest, ImageNotFound, LeaseNotFound, PoolError
from pool_protocol.fields import canonical
from pool_server.api.binder import VERSION, idempotency_key
from pool_server.api.bodies import json_response, parse, read_body
from pool_server.gateway import metrics
from pool_server.gateway.forwarding import changed, for_lease, granted, handles
from pool_server.gateway.gateway import GATEWAY, key_header, respond
from pool_server.gateway.link import KEY, NodeCall, NodeReply, post
from pool_server.gateway.nodes import in_order
from pool_server.gateway.queue import Ticket


def _ticket(
    request: web.Request, asked: wire.ContainerRequest | wire.EvaluateRequest, size: int
) -> Ticket:
    """With only an instance_id, the image is in the nodes' --tasks."""
    evaluation = isinstance(asked, wire.EvaluateRequest) or asked.is_evaluation
    own = asked.image if isinstance(asked, wire.EvaluateRequest) else asked.own_image
    image = own or (asked.task and asked.task.image)
    if not (name := image or wire.task_id(asked.instance_id or "")):
        raise BadRequest("image: give it, or an instance_id from the nodes' --tasks")
    wait = request.app[GATEWAY].settings.queue_wait if asked.wait is None else asked.wait
    count = asked.count if isinstance(asked, wire.AllocateGroupRequest) else 1
    return Ticket(canonical(name), wait, count, evaluation, size, names_image=bool(image))


async def _placed(
    request: web.Request, ticket: Ticket, call: NodeCall, tags: wire.Tags, task: str
) -> NodeReply:
    gateway = request.app[GATEWAY]
    try:
        reply = await gateway.placement.place(ticket, call, idempotency_key(request))
        if error := reply.error:
            raise error
    except PoolError as error:
        gateway.notes.refused(tags, task, error)
        raise
    return reply


@handles(op.ALLOCATE)
@handles(op.ALLOCATE_GROUP)
async def allocate(request: web.Request) -> web.Response:
    body, key = await read_body(request), idempotency_key(request)
    group = request.path == "/allocate_group"
    asked = parse(wire.AllocateGroupRequest if group else wire.AllocateRequest, body)
    # The queue is here, where any node's free slot can serve it. With a key of ours, a call whose
    # connection broke can be sent again.
    body = changed(body, wait=0)
    call = NodeCall("POST", request.path, body, {KEY: key or secrets.token_hex(16)}, movable=True)
    ticket = _ticket(request, asked, len(body))
    return granted(request, await _placed(request, ticket, call, asked, asked.task_id))


@handles(op.EVALUATE)
async def evaluate(request: web.Request) -> web.Response:
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.EvaluateRequest, body)
    if asked.lease_id:
        node, call = for_lease(request, body)
        is_the_leases_own = asked.takes_the_diff
        del asked, body
        reply = await gateway.wait_out(request, lambda: gateway.link.ask(node, call))
        if not is_the_leases_own:
            gateway.notes.graded(reply)
        return respond(reply.checked())
    ticket = _ticket(request, asked, len(body))
    call = NodeCall("POST", "/evaluate", changed(body, wait=0), key_header(request))
    tags, task = wire.Tags(**asked.tags), asked.task_id
    del asked, body
    reply = await _placed(request, ticket, call, tags, task)
    gateway.notes.graded(reply)
    return respond(reply.checked())


@handles(op.PREWARM)
async def prewarm(request: web.Request) -> web.Response:
    """Ask nodes in the order that the image's leases will use, until `count` are ready."""
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.PrewarmRequest, body)
    wanted = _ticket(request, asked, 0)
    await gateway.surveyor.look()
    ready: int | None = None
    refusals: list[PoolError] = []
    nodes = in_order((node for node in gateway.nodes if node.open), wanted.image)
    if asked.count:
        nodes = [node for node in nodes if node.room > 0] or nodes[:1]
    while nodes and (ready is None or ready < asked.count):
        rest = changed(body, count=asked.count - (ready or 0))
        try:
            reply = await gateway.link.ask(nodes.pop(0), NodeCall("POST", "/prewarm", rest))
            ready = (ready or 0) + reply.checked()["ready"]
        except PoolError as error:
            if not (error.retryable or isinstance(error, ImageNotFound)):
                raise
            refusals.append(error)
            lacking = await gateway.placement.ruled_out_by(error, wanted)
            nodes = [node for node in nodes if node not in lacking]
    if ready is None:
        raise refusals[0] if refusals else gateway.nodes.none_open()
    return json_response(wire.PrewarmReply(ready=ready))


@handles(op.CLOSE)
async def close(request: web.Request) -> web.Response:
    gateway, body = request.app[GATEWAY], await read_body(request)
    asked = parse(wire.CloseRequest, body)
    if asked.lease_id:
        try:
            node, call = for_lease(request, body)
        except LeaseNotFound:
            return json_response(wire.CloseReply())
        replies, unreachable = [await gateway.link.ask(node, call)], list[str]()
    else:
        if asked.key:
            gateway.placement.abandon(asked.key)
        replies, unreachable = await gateway.ask_all(NodeCall("POST", "/close", body))
    if gateway.queue:
        gateway.surveyor.hurry()
    closed = sum(reply.checked()["closed"] for reply in replies)
    return respond(wire.CloseReply(closed=closed).model_dump(), unreachable)


@handles(op.DRAIN)
async def drain(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    asked = parse(wire.DrainRequest, await read_body(request) or b"{}")
    call = post("/drain", draining=asked.draining)
    if asked.node is None:
        replies, unreachable = await gateway.ask_all(call)
    else:
        replies, unreachable = [await gateway.link.ask(gateway.nodes.at(asked.node), call)], []
    for reply in replies:
        reply.checked()
    return respond((await gateway.status()).model_dump(), unreachable)


@handles(op.HEALTH)
async def healthz(request: web.Request) -> web.Response:
    """From the last survey: anyone may call this, so it must cost the nodes nothing."""
    nodes = request.app[GATEWAY].nodes
    if all(node.fault for node in nodes):
        raise nodes.none_healthy()
    return json_response(wire.HealthReply(version=VERSION))


@handles(op.STATUS)
async def status(request: web.Request) -> web.Response:
    return json_response(await request.app[GATEWAY].status())


@handles(op.IMAGES)
async def images(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    if not (found := await gateway.placement.images()):
        raise gateway.nodes.none_healthy()
    merged = wire.ImagesReply(images=[], count=0)
    for listing in found.values():
        for name in listing.images:
            merged.ids[name] = sorted({*merged.ids.get(name, ()), *listing.ids.get(name, ())})
        await asyncio.sleep(0)
    merged.images, merged.count = sorted(merged.ids), len(merged.ids)
    return respond(merged.model_dump(), [node.url for node in gateway.nodes if node not in found])


@handles(op.METRICS)
async def prometheus(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    await gateway.surveyor.look()
    body = metrics.render(gateway.nodes, len(gateway.queue))
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})


@handles(op.DEFAULTS)
async def defaults(request: web.Request) -> web.Response:
    replies, unreachable = await request.app[GATEWAY].ask_all(NodeCall("GET", request.path))
    found = {repr(each): each for reply in replies for each in reply.checked()["defaults"]}
    return respond(wire.DefaultsReply(defaults=list(found.values())).model_dump(), unreachable)
