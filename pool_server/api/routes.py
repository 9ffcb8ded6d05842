"""A node's handler for each operation. `files.py` has the two that stream."""

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pool_protocol import operations as op
from pool_protocol import wire
from pool_protocol.errors import BadRequest
from pool_server import metrics
from pool_server.api.binder import NODE, VERSION, base_url, handles, idempotency_key
from pool_server.api.operator import export
from pool_server.pool.leases import Lease


def _granted(http: web.Request, leases: list[Lease]) -> wire.GroupReply:
    url, hosting = base_url(http), http.app[NODE].hosting
    return wire.GroupReply(
        leases=[
            wire.AllocateReply(
                lease_id=lease.id,
                container_id=lease.container.state.id,
                node_url=url,
                ttl=lease.terms.ttl,
                url=hosting.url(lease, url),
                network=lease.terms.blueprint.spec.network,
            )
            for lease in leases
        ]
    )


@handles(op.ALLOCATE)
async def allocate(http: web.Request, asked: wire.AllocateRequest) -> wire.AllocateReply:
    leases = await http.app[NODE].leasing.allocate(asked, 1, idempotency_key(http) or "")
    return _granted(http, leases).leases[0]


@handles(op.ALLOCATE_GROUP)
async def allocate_group(http: web.Request, asked: wire.AllocateGroupRequest) -> wire.GroupReply:
    key = idempotency_key(http) or ""
    return _granted(http, await http.app[NODE].leasing.allocate(asked, asked.count, key))


@handles(op.FORK)
async def fork(http: web.Request, asked: wire.ForkRequest) -> wire.GroupReply:
    return _granted(http, await http.app[NODE].leasing.fork(asked, idempotency_key(http) or ""))


@handles(op.HEARTBEAT)
async def heartbeat(http: web.Request, asked: wire.LeaseRequest) -> wire.Reply:
    await http.app[NODE].leasing.heartbeat(asked.lease_id)
    return wire.Reply()


@handles(op.CLOSE)
async def close(http: web.Request, asked: wire.CloseRequest) -> wire.CloseReply:
    if asked.key:
        http.app[NODE].calls.abandon(asked.key)
    return await http.app[NODE].leasing.close(asked)


handles(op.PREWARM)(lambda http, asked: http.app[NODE].leasing.prewarm(asked))
handles(op.TERMS)(lambda http, asked: http.app[NODE].leasing.terms(asked))
handles(op.NARROW)(lambda http, asked: http.app[NODE].leasing.narrow(asked))
handles(op.EXEC)(
    lambda http, asked: http.app[NODE].processes.execute(asked, key=idempotency_key(http))
)
handles(op.CANCEL)(lambda http, asked: http.app[NODE].processes.cancel(asked))
handles(op.CLOSE_SHELL)(lambda http, asked: http.app[NODE].processes.close_shell(asked))
handles(op.START_PROCESS)(lambda http, asked: http.app[NODE].live.start(asked))
handles(op.LIST_PROCESSES)(lambda http, asked: http.app[NODE].live.list(asked))
handles(op.READ_PROCESS)(lambda http, asked: http.app[NODE].live.read(asked))
handles(op.WRITE_PROCESS)(lambda http, asked: http.app[NODE].live.write(asked))
handles(op.SIGNAL_PROCESS)(lambda http, asked: http.app[NODE].live.signal(asked))
handles(op.RESIZE_PROCESS)(lambda http, asked: http.app[NODE].live.resize(asked))
handles(op.DIFF)(lambda http, asked: http.app[NODE].processes.diff(asked))
handles(op.EVALUATE)(lambda http, asked: http.app[NODE].evaluations.evaluate(asked))
handles(op.ACTIVITY)(lambda http, asked: http.app[NODE].journal.activity(asked))
handles(op.NOTE)(lambda http, asked: http.app[NODE].journal.told(asked))
handles(op.LIST_RUNS)(lambda http, asked: http.app[NODE].journal.latest_runs(asked))
handles(op.REPORT)(lambda http, asked: http.app[NODE].journal.report(asked))
handles(op.EXPORT)(lambda http, asked: export.stream(http, asked, http.app[NODE].journal))
handles(op.LIST_LEASES)(lambda http, asked: http.app[NODE].journal.leases(asked))
handles(op.READ_LEASE)(lambda http, asked: http.app[NODE].journal.lease(asked.lease_id))
handles(op.LIST_EVALUATIONS)(lambda http, asked: http.app[NODE].journal.evaluations(asked))
handles(op.READ_EVALUATION)(
    lambda http, asked: http.app[NODE].journal.evaluation(asked.evaluation_id)
)


@handles(op.STATUS)
async def status(http: web.Request, _: object) -> wire.StatusReply:
    return wire.StatusReply.of([http.app[NODE].pool.status(base_url(http))])


@handles(op.DRAIN)
async def drain(http: web.Request, asked: wire.DrainRequest) -> wire.StatusReply:
    pool, url = http.app[NODE].pool, base_url(http)
    if asked.node and asked.node.rstrip("/") != url:
        raise BadRequest(f"node: this is no gateway, and its only node is {url}")
    pool.drain(asked.draining)
    return wire.StatusReply.of([pool.status(url)])


@handles(op.SURVEY)
async def survey(http: web.Request, asked: wire.SurveyRequest) -> wire.Survey:
    node, keys = http.app[NODE], set(asked.keys)
    known = await node.calls.known(keys) if keys else set()
    pool, leases = node.pool, node.pool.leases.open.values()
    return wire.Survey(
        node=pool.status(base_url(http)),
        fault=pool.health.fault,
        room=pool.slots.unclaimed + len(pool.spares.containers),
        granted=sum(lease.stored for lease in leases),
        known=list(known | keys.intersection(lease.terms.idempotency_key for lease in leases)),
    )


@handles(op.HEALTH)
async def healthz(http: web.Request, _: object) -> wire.HealthReply:
    health = http.app[NODE].pool.health
    health.require()  # A hung engine would keep the caller waiting.
    await health.check()
    health.require()
    await http.app[NODE].pool.store.require_room()
    return wire.HealthReply(version=VERSION)


@handles(op.IMAGES)
async def images(http: web.Request, _: object) -> wire.ImagesReply:
    pool = http.app[NODE].pool
    pool.health.require()
    ids = await pool.runtime.images.ids()
    names = sorted(ids or {lease.terms.image for lease in pool.leases.open.values()})
    return wire.ImagesReply(images=names, count=len(names), ids={k: [v] for k, v in ids.items()})


@handles(op.DEFAULTS)
async def defaults(http: web.Request, _: object) -> wire.DefaultsReply:
    return wire.DefaultsReply(defaults=[http.app[NODE].defaults])


@handles(op.METRICS)
async def prometheus(http: web.Request, _: object) -> web.Response:
    body = generate_latest(metrics.REGISTRY)
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})


@handles(op.READ_LOG)
async def evaluation_log(http: web.Request, asked: wire.EvaluationRequest) -> web.StreamResponse:
    path = await http.app[NODE].evaluations.grader.logs.find(asked.evaluation_id)
    headers = {hdrs.CONTENT_TYPE: "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
    return web.FileResponse(path, headers=headers)
