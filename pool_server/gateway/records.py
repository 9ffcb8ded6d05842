"""The records of every node, as one pool would give them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web

from pool_protocol import operations as op
from pool_protocol import records, runs
from pool_protocol.errors import FileNotFound, LeaseNotFound, PoolError
from pool_protocol.operations import Operation, Q, R
from pool_server.api.binder import read_request
from pool_server.api.bodies import json_response
from pool_server.api.operator import export
from pool_server.gateway.forwarding import handles
from pool_server.gateway.gateway import GATEWAY
from pool_server.gateway.link import NodeCall, NodeReply

_PATCHES_A_CALL = 100
"""So that a query stays within the longest request line that a node takes."""


@dataclass(frozen=True)
class _AllNodes:
    """It reads as a node's journal does."""

    request: web.Request

    async def leases(self, query: records.LeasesQuery) -> records.LeasesReply:
        replies, unreachable = await _from_all(self.request, op.LIST_LEASES, query)
        found = sorted((each for r in replies for each in r.leases), key=lambda x: -x.granted_at)
        page, more = found[: query.limit], len(found) > query.limit or any(r.more for r in replies)
        await _add_verdicts(self.request, page)
        return records.LeasesReply(leases=page, more=more, unreachable=unreachable)

    async def lease(self, lease_id: str) -> records.LeaseReply:
        reply = await self._from_its_node(op.READ_LEASE, lease_id, LeaseNotFound)
        await _add_verdicts(self.request, [reply.lease])
        return reply

    async def evaluation(self, evaluation_id: str) -> records.EvaluationReply:
        return await self._from_its_node(op.READ_EVALUATION, evaluation_id, FileNotFound)

    async def _from_its_node(
        self, operation: Operation[Any, R], public_id: str, missing: type[PoolError]
    ) -> R:
        gateway = self.request.app[GATEWAY]
        node, own_id = gateway.nodes.holding(public_id, missing)
        path = operation.path.partition("{")[0] + quote(own_id, safe="")
        return _read(operation.reply, await gateway.link.ask(node, NodeCall("GET", path)))


@handles(op.LIST_LEASES)
async def leases(request: web.Request) -> web.Response:
    query = await read_request(op.LIST_LEASES, request)
    return json_response(await _AllNodes(request).leases(query))


@handles(op.LIST_RUNS)
async def latest_runs(request: web.Request) -> web.Response:
    query = await read_request(op.LIST_RUNS, request)
    # More than is asked for, since a run may be among the latest on only some of its nodes.
    most = runs.RunsQuery(limit=records.MAX_PAGE)
    replies, unreachable = await _from_all(request, op.LIST_RUNS, most)
    found = runs.merge_runs(each for reply in replies for each in reply.runs)
    return json_response(runs.RunsReply(runs=found[: query.limit], unreachable=unreachable))


@handles(op.REPORT)
async def report(request: web.Request) -> web.Response:
    replies, unreachable = await _ask_all(
        request, op.REPORT, await read_request(op.REPORT, request)
    )

    def merge() -> runs.Report:  # A report holds no id, and its keys are the caller's names.
        return runs.merge_reports([runs.Report.model_validate(each.fields) for each in replies])

    merged = await asyncio.to_thread(merge)
    merged.unreachable = unreachable
    return json_response(merged)


@handles(op.EXPORT)
async def episodes(request: web.Request) -> web.StreamResponse:
    return await export.stream(request, await read_request(op.EXPORT, request), _AllNodes(request))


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
    return json_response(await _AllNodes(request).lease(request.match_info["lease_id"]))


@handles(op.READ_EVALUATION)
async def evaluation(request: web.Request) -> web.Response:
    return json_response(await _AllNodes(request).evaluation(request.match_info["evaluation_id"]))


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
                    rollout.reward, rollout.graded_apart_seconds = each.reward, each.seconds
                    break


async def _from_all(
    request: web.Request, operation: Operation[Q, R], query: Q
) -> tuple[list[R], list[str] | None]:
    replies, unreachable = await _ask_all(request, operation, query)
    return [_read(operation.reply, reply) for reply in replies], unreachable


async def _ask_all(
    request: web.Request, operation: Operation[Q, Any], query: Q
) -> tuple[list[NodeReply], list[str] | None]:
    """At least one reply, and the URLs of any nodes that gave none."""
    path = f"{operation.path}?{urlencode(query.model_dump(mode='json', exclude_none=True))}"
    replies, unreachable = await request.app[GATEWAY].ask_all(NodeCall("GET", path))
    # One node's broken records must not hide those of the rest.
    good = [reply for reply in replies if not reply.error]
    if not good:
        replies[0].checked()
    unreachable += [reply.node.url for reply in replies if reply not in good]
    return good, unreachable or None


def _read(model: type[R], reply: NodeReply) -> R:
    fields = reply.checked()
    for name in ("lease", "leases", "evaluation", "evaluations"):
        found = fields.get(name, [])
        for record in found if isinstance(found, list) else [found]:
            record["node"] = reply.node.url
    return model.model_validate(fields)
