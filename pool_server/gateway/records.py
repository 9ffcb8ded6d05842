"""The records of every node, as one pool would give them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web

from pool_protocol import operations as op
from pool_protocol import records
from pool_protocol.errors import FileNotFound, LeaseNotFound, PoolError
from pool_protocol.operations import Operation, Q, R
from pool_server.api.binder import read_request
from pool_server.api.bodies import json_response
from pool_server.gateway.forwarding import handles
from pool_server.gateway.gateway import GATEWAY
from pool_server.gateway.link import NodeCall, NodeReply

_PATCHES_A_CALL = 100
"""So that a query stays within the longest request line that a node takes."""


@handles(op.LIST_LEASES)
async def leases(request: web.Request) -> web.Response:
    query = await read_request(op.LIST_LEASES, request)
    replies, unreachable = await _from_all(request, op.LIST_LEASES, query)
    found = sorted((each for r in replies for each in r.leases), key=lambda x: -x.granted_at)
    page, more = found[: query.limit], len(found) > query.limit or any(r.more for r in replies)
    await _add_verdicts(request, page)
    return json_response(records.LeasesReply(leases=page, more=more, unreachable=unreachable))


@handles(op.LIST_EVALUATIONS)
async def evaluations(request: web.Request) -> web.Response:
    query = await read_request(op.LIST_EVALUATIONS, request)
    replies, unreachable = await _from_all(request, op.LIST_EVALUATIONS, query)
    found = sorted((each for r in replies for each in r.evaluations), key=lambda x: -x.at)
    page, more = found[: query.limit], len(found) > query.limit or any(r.more for r in replies)
    merged = records.EvaluationsReply(evaluations=page, more=more, unreachable=unreachable)
    return json_response(merged)


@handles(op.ACTIVITY)
async def activity(request: web.Request) -> web.Response:
    query = await read_request(op.ACTIVITY, request)
    replies, unreachable = await _from_all(request, op.ACTIVITY, query)
    by_time = defaultdict[int, list[records.Interval]](list)
    for reply in replies:
        for interval in reply.intervals:
            by_time[interval.at].append(interval)
    merged = replies[0]
    merged.intervals = [records.add_up(at, by_time[at]) for at in sorted(by_time)]
    merged.unreachable = unreachable
    return json_response(merged)


@handles(op.READ_LEASE)
async def lease(request: web.Request) -> web.Response:
    reply = await _from_its_node(request, op.READ_LEASE, LeaseNotFound)
    await _add_verdicts(request, [reply.lease])
    return json_response(reply)


@handles(op.READ_EVALUATION)
async def evaluation(request: web.Request) -> web.Response:
    return json_response(await _from_its_node(request, op.READ_EVALUATION, FileNotFound))


async def _add_verdicts(request: web.Request, leases: Sequence[records.LeaseSummary]) -> None:
    """Give each rollout the first verdict on its patch, which may come from another node."""
    ungraded = [each for each in leases if each.patch_id and not each.outcome]
    for start in range(0, len(ungraded), _PATCHES_A_CALL):
        some = ungraded[start : start + _PATCHES_A_CALL]
        patches = ",".join({str(each.patch_id) for each in some})
        query = records.EvaluationsQuery(patch_id=patches, limit=records.MAX_PAGE)
        replies, _ = await _from_all(request, op.LIST_EVALUATIONS, query)
        verdicts = sorted((each for r in replies for each in r.evaluations), key=lambda x: x.at)
        for rollout in some:
            for each in verdicts:
                if each.patch_id == rollout.patch_id and each.at >= (rollout.patch_at or 0):
                    rollout.outcome, rollout.evaluation_id = each.outcome, each.evaluation_id
                    break


async def _from_all(
    request: web.Request, operation: Operation[Q, R], query: Q
) -> tuple[list[R], list[str] | None]:
    """At least one reply, and the URLs of any nodes that gave none."""
    path = f"{operation.path}?{urlencode(query.model_dump(mode='json', exclude_none=True))}"
    replies, unreachable = await request.app[GATEWAY].ask_all(NodeCall("GET", path))
    # One node's broken records must not hide those of the rest.
    good = [reply for reply in replies if not reply.error] or replies
    unreachable += [reply.node.url for reply in replies if reply not in good]
    return [_read(operation.reply, reply) for reply in good], unreachable or None


async def _from_its_node(
    request: web.Request, operation: Operation[Any, R], missing: type[PoolError]
) -> R:
    gateway, [(name, public_id)] = request.app[GATEWAY], request.match_info.items()
    node, own_id = gateway.nodes.holding(public_id, missing)
    path = operation.path.format(**{name: quote(own_id, safe="")})
    return _read(operation.reply, await gateway.link.ask(node, NodeCall("GET", path)))


def _read(model: type[R], reply: NodeReply) -> R:
    fields = reply.checked()
    for name in ("lease", "leases", "evaluation", "evaluations"):
        found = fields.get(name, [])
        for record in found if isinstance(found, list) else [found]:
            record["node"] = reply.node.url
    return model.model_validate(fields)
