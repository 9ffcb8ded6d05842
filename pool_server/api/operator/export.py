"""Streams a run's episodes as JSON lines, from a node's records or from a gateway's nodes."""

import asyncio
import contextlib
from typing import Any, Protocol

from aiohttp import hdrs, web
from pydantic_core import to_json

from pool_protocol import records, runs
from pool_protocol.errors import EngineUnavailable, FileNotFound, LeaseNotFound
from pool_protocol.operations import JSON_LINES
from pool_server.api.middleware import REPLY_BEGUN

_AT_ONCE = 8


class Records(Protocol):
    async def leases(self, query: records.LeasesQuery) -> records.LeasesReply: ...

    async def lease(self, lease_id: str) -> records.LeaseReply: ...

    async def evaluation(self, evaluation_id: str) -> records.EvaluationReply: ...


async def stream(http: web.Request, asked: runs.ExportQuery, source: Records) -> web.StreamResponse:
    """The newest first. A failure midway breaks the connection, so no part passes for the whole."""
    response = web.StreamResponse(
        headers={hdrs.CONTENT_TYPE: JSON_LINES, "X-Content-Type-Options": "nosniff"}
    )
    query = records.LeasesQuery(**dict(asked), episodes=True, limit=records.MAX_PAGE)
    while True:
        page = await source.leases(query)
        if page.unreachable:
            raise EngineUnavailable(
                f"the export would lack the episodes of {', '.join(page.unreachable)}: "
                "bring them back, or export from each of the other nodes"
            )
        http[REPLY_BEGUN] = True
        await response.prepare(http)
        for start in range(0, len(page.leases), _AT_ONCE):
            some = page.leases[start : start + _AT_ONCE]
            lines = await asyncio.gather(*(_line(each, source, asked.details) for each in some))
            await response.write(b"".join(lines))
        if not page.more:
            return response
        query = query.model_copy(update={"before": page.leases[-1].granted_at})


async def _line(episode: records.LeaseSummary, source: Records, details: bool) -> bytes:
    line: dict[str, Any] = dict(episode)
    if details:
        line |= {"events": [], "patch": None, "verdict": None}
        with contextlib.suppress(LeaseNotFound, FileNotFound):  # The record has aged out.
            record = await source.lease(episode.lease_id)
            line |= {"events": record.events, "patch": record.patch}
            if episode.evaluation_id:
                verdict = await source.evaluation(episode.evaluation_id)
                line["verdict"] = dict(verdict.evaluation) | verdict.model_dump(
                    exclude={"ok", "evaluation", "patch"}
                )
    return to_json(line) + b"\n"
