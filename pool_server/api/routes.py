"""The routes of the protocol."""

import hashlib
from collections.abc import Awaitable, Callable
from importlib.metadata import version

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from pool_protocol import wire
from pool_protocol.errors import BadRequest, PoolError
from pool_server import metrics
from pool_server.api import bodies
from pool_server.api.access import Level, needs
from pool_server.api.bodies import json_response, parse, read_body
from pool_server.api.middleware import note_error
from pool_server.pool.calls import Answer, Calls, Kind
from pool_server.pool.leases import Lease
from pool_server.service import Service

SERVICE = web.AppKey("service", Service)
CALLS = web.AppKey("calls", Calls)
VERSION = version("swe-pool")
routes = web.RouteTableDef()


def base_url(request: web.Request) -> str:
    """The pool as this caller reaches it, also through a gateway or a reverse proxy."""
    forwarded = request.headers.get
    scheme = forwarded(hdrs.X_FORWARDED_PROTO, request.scheme)
    host = forwarded(hdrs.X_FORWARDED_HOST, request.host)
    return f"{scheme}://{host}{forwarded('X-Forwarded-Prefix', '')}"


def idempotency_key(request: web.Request) -> str | None:
    key = request.headers.get("Idempotency-Key") or None
    if key and (len(key) > 256 or not key.isascii()):
        raise BadRequest("Idempotency-Key: must be at most 256 ASCII characters")
    return key


async def at_most_once(
    request: web.Request, kind: Kind, asked: BaseModel, work: Callable[[], Awaitable[BaseModel]]
) -> web.StreamResponse:
    async def answer() -> Answer:
        try:
            return await bodies.encode(await work())
        except PoolError as error:
            if error.retryable:
                raise
            note_error(error)
            return bodies.encode_error(error)

    # Of the parsed request, so that neither spacing nor a `wait` that is running out matters.
    # Without defaults, so that a later release's new fields leave stored digests good.
    digest = hashlib.sha256(request.path.encode())
    digest.update(asked.model_dump_json(exclude={"wait"}, exclude_defaults=True).encode())
    done = await request.app[CALLS].run(kind, idempotency_key(request), digest.digest(), answer)
    return await bodies.send(request, done)


def _granted(request: web.Request, lease: Lease) -> wire.AllocateReply:
    return wire.AllocateReply(
        lease_id=lease.id,
        container_id=lease.container.state.id,
        node_url=base_url(request),
        ttl=lease.terms.ttl,
        url=request.app[SERVICE].hosting.url(lease, base_url(request)),
    )


def _group(request: web.Request, leases: list[Lease]) -> wire.GroupReply:
    return wire.GroupReply(leases=[_granted(request, lease) for lease in leases])


@routes.post("/allocate")
async def allocate(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.AllocateRequest, await read_body(request))

    async def work() -> BaseModel:
        (lease, *_) = await request.app[SERVICE].allocate(asked, 1, idempotency_key(request) or "")
        return _granted(request, lease)

    return await at_most_once(request, Kind.GRANT, asked, work)


@routes.post("/allocate_group")
async def allocate_group(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.AllocateGroupRequest, await read_body(request))

    async def work() -> BaseModel:
        key = idempotency_key(request) or ""
        return _group(request, await request.app[SERVICE].allocate(asked, asked.count, key))

    return await at_most_once(request, Kind.GRANT, asked, work)


@routes.post("/fork")
async def fork(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.ForkRequest, await read_body(request))

    async def work() -> BaseModel:
        return _group(
            request, await request.app[SERVICE].fork(asked, idempotency_key(request) or "")
        )

    return await at_most_once(request, Kind.GRANT, asked, work)


@routes.post("/prewarm")
async def prewarm(request: web.Request) -> web.Response:
    asked = parse(wire.PrewarmRequest, await read_body(request))
    return json_response(await request.app[SERVICE].prewarm(asked))


@routes.post("/heartbeat")
async def heartbeat(request: web.Request) -> web.Response:
    await request.app[SERVICE].heartbeat(
        parse(wire.LeaseRequest, await read_body(request)).lease_id
    )
    return json_response(wire.Reply())


@routes.post("/exec")
async def execute(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.ExecRequest, await read_body(request))
    return await at_most_once(
        request, Kind.EFFECT, asked, lambda: request.app[SERVICE].execute(asked)
    )


@routes.post("/diff")
async def diff(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.DiffRequest, await read_body(request))
    if idempotency_key(request):
        return await at_most_once(
            request, Kind.VERDICT, asked, lambda: request.app[SERVICE].diff(asked)
        )
    return await bodies.send(request, await bodies.encode(await request.app[SERVICE].diff(asked)))


@routes.post("/evaluate")
async def evaluate(request: web.Request) -> web.StreamResponse:
    asked = parse(wire.EvaluateRequest, await read_body(request))
    return await at_most_once(
        request, Kind.VERDICT, asked, lambda: request.app[SERVICE].evaluate(asked)
    )


@routes.post("/close")
async def close(request: web.Request) -> web.Response:
    asked = parse(wire.CloseRequest, await read_body(request))
    if asked.key:
        request.app[CALLS].abandon(asked.key)
    return json_response(await request.app[SERVICE].close(asked))


@routes.post("/drain")
async def drain(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    service.pool.drain(parse(wire.DrainRequest, await read_body(request) or b"{}").draining)
    return json_response(service.status(base_url(request)))


@routes.get("/healthz")
@needs(Level.PUBLIC)
async def healthz(request: web.Request) -> web.Response:
    health = request.app[SERVICE].pool.health
    health.require()  # A hung engine would keep the caller waiting.
    await health.check()
    health.require()
    return json_response(wire.HealthReply(version=VERSION))


@routes.get("/status")
@needs(Level.READ)
async def status(request: web.Request) -> web.Response:
    return json_response(request.app[SERVICE].status(base_url(request)))


@routes.get("/images")
@needs(Level.READ)
async def images(request: web.Request) -> web.Response:
    pool = request.app[SERVICE].pool
    if pool.runtime.images:
        pool.health.require()
        names = await pool.runtime.images.names()
    else:
        names = sorted({lease.terms.image for lease in pool.leases.open.values()})
    return json_response(wire.ImagesReply(images=names, count=len(names)))


@routes.get("/metrics")
@needs(Level.READ)
async def prometheus(request: web.Request) -> web.Response:
    body = generate_latest(metrics.REGISTRY)
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})


@routes.get("/evaluations/{evaluation_id}/log")
@needs(Level.READ)
async def evaluation_log(request: web.Request) -> web.StreamResponse:
    path = await request.app[SERVICE].evaluator.logs.find(request.match_info["evaluation_id"])
    headers = {hdrs.CONTENT_TYPE: "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
    return web.FileResponse(path, headers=headers)
