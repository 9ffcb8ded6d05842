"""Answers the operator's questions from the records. These run in the writer's thread."""

import json
from sqlite3 import Connection, Row
from typing import Any

from pool_protocol import records
from pool_protocol.errors import BadRequest, FileNotFound, LeaseNotFound
from pool_protocol.fields import Request

_GONE = "old records go by --record-ttl and --record-budget"
_SHORTEST_ID = 8
STATUS = (
    "coalesce(outcome, CASE WHEN state = 'open' THEN 'open' WHEN fault != '' THEN 'fault' "
    "ELSE 'ungraded' END)"
)
_CONDITIONS = {
    "limit": "1",
    "instance_id": "instr(instance_id, :instance_id)",
    "patch_id": "patch_id IN (SELECT value FROM json_each(:patch_id))",
    "episodes": "episode = :episodes",
    "labels": "NOT EXISTS (SELECT key, value FROM json_each(:labels) "
    "EXCEPT SELECT key, value FROM json_each(labels))",
}


def leases(db: Connection, query: records.LeasesQuery) -> records.LeasesReply:
    where, values = conditions(query, before="granted_at < :before", outcome=f"{STATUS} = :outcome")
    where += "" if query.episodes else " AND image != ''"  # A row with no image was no lease.
    rows = _newest(db, f"leases WHERE {where}", "granted_at", values)
    found = [records.LeaseSummary(**row) for row in rows[: query.limit]]
    return records.LeasesReply(leases=found, more=len(rows) > query.limit)


def evaluations(db: Connection, query: records.EvaluationsQuery) -> records.EvaluationsReply:
    where, values = conditions(query, before="at < :before")
    rows = _newest(db, f"evaluations WHERE {where}", "at", values)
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


def conditions(query: Request, **special: str) -> tuple[str, dict[str, Any]]:
    """SQL for a query's filters, and its values. Only a model's field names go into the SQL."""
    values, special = query.model_dump(mode="json", exclude_none=True), _CONDITIONS | special
    if "patch_id" in values:
        values["patch_id"] = json.dumps(values["patch_id"].split(","))
    return " AND ".join(special.get(name, f'"{name}" = :{name}') for name in values), values


def _newest(db: Connection, source: str, time: str, values: dict[str, Any]) -> list[Row]:
    """One more than the limit, to tell whether there are more."""
    return db.execute(
        f"SELECT * FROM {source} ORDER BY {time} DESC LIMIT :limit + 1", values
    ).fetchall()
