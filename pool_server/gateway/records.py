"""The records of every node, as one pool would give them."""

from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import quote, urlencode

from aiohttp import web
from pydantic import BaseModel

from pool_protocol import operations as op
from pool_protocol import records
from pool_protocol.errors import FileNotFound, LeaseNotFound, PoolError
from pool_server.api.bodies import parse
from pool_server.gateway.forwarding import handles
from pool_server.gateway.gateway import GATEWAY, Gateway, respond
from pool_server.gateway.link import Call, Reply
from pool_server.records import merge

M = TypeVar("M", bound=BaseModel)
_PATCHES_A_CALL = 100
"""So that a query stays within the longest request line that a node takes."""


def _read(model: type[M], reply: Reply) -> M:
    fields = reply.checked()
    for name in ("lease", "leases", "evaluation", "evaluations"):
        found = fields.get(name, [])
        for record in found if isinstance(found, list) else [found]:
            record["node"] = reply.node.url
    return model.model_validate(fields)


async def _from_all(
    gateway: Gateway, model: type[M], path: str, query: BaseModel
) -> tuple[list[M], list[str]]:
    call = Call("GET", f"{path}?{urlencode(query.model_dump(mode='json', exclude_none=True))}")
    replies, unreachable = await gateway.ask_all(call)
    # One node's broken records must not hide those of the rest.
    good = [reply for reply in replies if not reply.error] or replies
    unreachable += [reply.node.url for reply in replies if reply not in good]
    return [_read(model, reply) for reply in good], unreachable


async def _add_verdicts(gateway: Gateway, leases: Sequence[records.LeaseSummary]) -> None:
    """A rollout's patch may have been graded on another node."""
    for start in range(0, len(leases), _PATCHES_A_CALL):
        some = leases[start : start + _PATCHES_A_CALL]
        if patches := merge.ungraded_patches(some):
            query = records.EvaluationsQuery(patch_id=patches, limit=records.MAX_PAGE)
            found, _ = await _from_all(gateway, records.EvaluationsReply, "/evaluations", query)
            merge.link(some, (each for reply in found for each in reply.evaluations))


async def _one(
    gateway: Gateway, model: type[M], path: str, public_id: str, missing: type[PoolError]
) -> M:
    node, own_id = gateway.nodes.holding(public_id, missing)
    return _read(model, await gateway.link.ask(node, Call("GET", path + quote(own_id, safe=""))))


def _respond(reply: BaseModel, unreachable: Sequence[str] = ()) -> web.Response:
    return respond(reply.model_dump(mode="json", exclude_none=True), unreachable)


@handles(op.LIST_LEASES)
async def leases(request: web.Request) -> web.Response:
    gateway, query = request.app[GATEWAY], parse(records.LeasesQuery, dict(request.query))
    replies, unreachable = await _from_all(gateway, records.LeasesReply, "/leases", query)
    merged = merge.merge_leases(replies, query.limit)
    await _add_verdicts(gateway, merged.leases)
    return _respond(merged, unreachable)


@handles(op.READ_LEASE)
async def lease(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    reply = await _one(
        gateway, records.LeaseReply, "/leases/", request.match_info["lease_id"], LeaseNotFound
    )
    await _add_verdicts(gateway, [reply.lease])
    return _respond(reply)


@handles(op.LIST_EVALUATIONS)
async def evaluations(request: web.Request) -> web.Response:
    gateway, query = request.app[GATEWAY], parse(records.EvaluationsQuery, dict(request.query))
    replies, unreachable = await _from_all(gateway, records.EvaluationsReply, "/evaluations", query)
    return _respond(merge.merge_evaluations(replies, query.limit), unreachable)


@handles(op.READ_EVALUATION)
async def evaluation(request: web.Request) -> web.Response:
    gateway, public_id = request.app[GATEWAY], request.match_info["evaluation_id"]
    return _respond(
        await _one(gateway, records.EvaluationReply, "/evaluations/", public_id, FileNotFound)
    )


@handles(op.ACTIVITY)
async def activity(request: web.Request) -> web.Response:
    gateway, query = request.app[GATEWAY], parse(records.ActivityQuery, dict(request.query))
    replies, unreachable = await _from_all(gateway, records.ActivityReply, "/activity", query)
    return _respond(merge.merge_activity(replies), unreachable)
