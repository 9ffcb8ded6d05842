"""Answers the operator's questions from the records. These run in the writer's thread."""

import json
from sqlite3 import Connection, Row
from typing import Any

from pool_protocol import records
from pool_protocol.errors import BadRequest, FileNotFound, LeaseNotFound

_GONE = "old records go by --record-ttl and --record-budget"
_SHORTEST_ID = 8


def leases(db: Connection, query: records.LeasesQuery) -> records.LeasesReply:
    rows = _newest(db, "leases", "granted_at", query.model_dump(mode="json", exclude_none=True))
    found = [records.LeaseSummary(**row) for row in rows[: query.limit]]
    return records.LeasesReply(leases=found, more=len(rows) > query.limit)


def evaluations(db: Connection, query: records.EvaluationsQuery) -> records.EvaluationsReply:
    rows = _newest(db, "evaluations", "at", query.model_dump(mode="json", exclude_none=True))
    found = [records.EvaluationSummary(**row) for row in rows[: query.limit]]
    return records.EvaluationsReply(evaluations=found, more=len(rows) > query.limit)


def lease(db: Connection, beginning: str) -> records.LeaseReply:
    """By its id, or by as much of it as the page shows."""
    last = f"{beginning}~" if len(beginning) >= _SHORTEST_ID else beginning
    rows = db.execute(
        "SELECT * FROM leases LEFT JOIN patches USING (lease_id) "
        "WHERE lease_id BETWEEN ? AND ? LIMIT 2",
        (beginning, last),
    ).fetchall()
    if not rows:
        raise LeaseNotFound(f"there is no record of a lease {beginning}: {_GONE}")
    if len(rows) > 1:
        raise BadRequest(f"several leases begin with {beginning}: give the whole id")
    (row,) = rows
    lease_id, events, expected = row["lease_id"], [], 0
    for event in db.execute("SELECT * FROM events WHERE lease_id = ? ORDER BY number", (lease_id,)):
        events.append(records.Event(**event, omitted_before=event["number"] - expected))
        expected = event["number"] + 1
    patch = row["patch"] if row["patch_id"] else None
    return records.LeaseReply(lease=records.LeaseSummary(**row), events=events, patch=patch)


def evaluation(db: Connection, evaluation_id: str) -> records.EvaluationReply:
    row = db.execute(
        "SELECT * FROM evaluations JOIN evidence USING (evaluation_id) WHERE evaluation_id = ?",
        (evaluation_id,),
    ).fetchone()
    if row is None:
        raise FileNotFound(f"there is no record of an evaluation {evaluation_id}: {_GONE}")
    return records.EvaluationReply(
        evaluation=records.EvaluationSummary(**row), **json.loads(row["body"])
    )


def _newest(db: Connection, table: str, time: str, query: dict[str, Any]) -> list[Row]:
    """One more than the limit, to tell whether there are more. The keys are a model's fields."""
    special = {
        "limit": "1",
        "before": f"{time} < :before",
        "instance_id": "instr(instance_id, :instance_id)",
        "patch_id": "patch_id IN (SELECT value FROM json_each(:patch_id))",
    }
    if "patch_id" in query:
        query["patch_id"] = json.dumps(query["patch_id"].split(","))
    where = " AND ".join(special.get(name, f"{name} = :{name}") for name in query)
    return db.execute(
        f"SELECT * FROM {table} WHERE {where} ORDER BY {time} DESC LIMIT :limit + 1", query
    ).fetchall()
