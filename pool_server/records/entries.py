"""How each thing that happens is written down. These run in the writer's thread."""

import hashlib
import json
import time
from collections.abc import Mapping
from sqlite3 import Connection
from typing import NamedTuple

from pool_protocol.records import EvaluationSummary
from pool_protocol.wire import Verdict, task_id
from pool_server.pool.terms import Terms
from pool_server.records.excerpts import Redactor

PATCH_HEADER = "diff --git "
_PATCH_ENDS = (768 << 10, 256 << 10)
_MAX_FAILED_TESTS = 1000


class Happening(NamedTuple):
    kind: str
    at: float
    seconds: float
    text: str
    output: str = ""
    returncode: int | None = None
    timed_out: bool = False
    oom_killed: bool = False


class Graded(NamedTuple):
    """Whose patch a verdict is on."""

    lease_id: str | None
    instance_id: str
    run: str
    image_id: str
    patch: str
    at: float


def patch_id(instance_id: str, patch: str) -> str:
    """The same after a worker has trimmed the patch, or dropped the lines before it."""
    body = patch[max(patch.find(PATCH_HEADER), 0) :].strip()
    named = f"{task_id(instance_id)}\0{body}"
    return hashlib.sha256(named.encode(errors="replace")).hexdigest()[:16]


def opened(db: Connection, terms: Terms, image_id: str) -> None:
    kind = "evaluation" if terms.for_evaluation else "rollout"
    db.execute(
        "INSERT INTO leases (lease_id, kind, instance_id, run, image, image_id, granted_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (lease_id) DO UPDATE SET state = 'open', cause = '', ended_at = NULL",
        (terms.id, kind, terms.instance_id, terms.run, terms.image, image_id, terms.granted_at),
    )


def ended(db: Connection, lease_id: str, state: str, cause: str, at: float) -> None:
    db.execute(
        "UPDATE leases SET state = ?, cause = ?, ended_at = ? WHERE lease_id = ?",
        (state, cause, at, lease_id),
    )


def settle(
    db: Connection, held: Mapping[str, tuple[Terms, str]], endings: Mapping[str, Terms | None]
) -> None:
    """Bring the list into line with the pool, after a crash or a failed write left it behind."""
    listed = set(open_ids(db))
    for lease_id in held.keys() - listed:
        opened(db, *held[lease_id])
    for lease_id in listed & endings.keys():
        if terms := endings[lease_id]:
            ended(db, lease_id, terms.phase, terms.cause, time.time())
        else:
            ended(db, lease_id, "lost", "the server stopped while the lease was open", time.time())


def open_ids(db: Connection) -> list[str]:
    return [row[0] for row in db.execute("SELECT lease_id FROM leases WHERE ended_at IS NULL")]


def happened(db: Connection, lease_id: str, event: Happening) -> None:
    db.execute(
        "INSERT INTO events "
        "(lease_id, number, kind, at, seconds, text, output, returncode, timed_out, oom_killed) "
        "SELECT lease_id, events, ?, ?, ?, ?, ?, ?, ?, ? FROM leases WHERE lease_id = ?",
        (*event, lease_id),
    )


def patched(
    db: Connection, terms: Terms, patch: str, at: float, redactor: Redactor, printed: bool
) -> None:
    """A lease that is graded in another shows that verdict, which it finds by this patch."""
    changed = db.execute(
        "UPDATE leases SET patch_id = :id, patch_at = :at, patch_printed = :printed, "
        "outcome = CASE patch_id WHEN :id THEN outcome END, "
        "evaluation_id = CASE patch_id WHEN :id THEN evaluation_id END "
        "WHERE lease_id = :lease AND NOT (:printed AND patch_id IS NOT NULL AND "
        "(patch_id = :id OR outcome IS NOT NULL))",
        {"id": patch_id(terms.instance_id, patch), "at": at, "printed": printed, "lease": terms.id},
    )
    if changed.rowcount:
        _keep_patch(db, terms.id, redactor.ends(patch, *_PATCH_ENDS))


def evaluated(db: Connection, graded: Graded, verdict: Verdict, redactor: Redactor) -> None:
    lists = dict(verdict.tests or {})
    summary = EvaluationSummary(
        evaluation_id=verdict.evaluation_id,
        lease_id=graded.lease_id,
        instance_id=graded.instance_id,
        run=graded.run,
        image_id=graded.image_id,
        patch_id=patch_id(graded.instance_id, graded.patch),
        at=graded.at,
        seconds=verdict.duration,
        outcome=verdict.outcome,
        graded_by=verdict.graded_by,
        returncode=verdict.returncode,
        error=redactor.ends(verdict.error, 1000, 1000),
        passed=sum(len(each.success) for each in lists.values()) if lists else None,
        failed=sum(len(each.failure) for each in lists.values()) if lists else None,
    )
    row = summary.model_dump(mode="json", exclude={"node"})
    added = db.execute(
        f"INSERT OR IGNORE INTO evaluations ({', '.join(row)}) VALUES (:{', :'.join(row)})", row
    )
    if not added.rowcount:  # Two identical calls shared one evaluation.
        return
    patch = redactor.ends(graded.patch, *_PATCH_ENDS)
    evidence = {
        "patch": patch,
        "reward": verdict.reward,
        "guards": verdict.guards,
        "output": redactor.ends(verdict.output, 0, 32 << 10),
        "warnings": [redactor.ends(warning, 4000, 0) for warning in verdict.warnings],
        "failed_tests": {
            name: [redactor.ends(test, 1000, 0) for test in each.failure[:_MAX_FAILED_TESTS]]
            for name, each in lists.items()
        },
    }
    db.execute("INSERT INTO evidence VALUES (?, ?)", (verdict.evaluation_id, json.dumps(evidence)))
    db.execute(
        "UPDATE leases SET outcome = :outcome, evaluation_id = :evaluation_id "
        "WHERE patch_id = :patch_id AND outcome IS NULL",
        row,
    )
    own = db.execute(
        "UPDATE leases SET outcome = :outcome, evaluation_id = :evaluation_id, "
        "patch_id = :patch_id, patch_at = :at - :seconds, patch_printed = 0 "
        "WHERE lease_id = :lease_id",
        row,
    )
    if graded.lease_id and own.rowcount:
        _keep_patch(db, graded.lease_id, patch)
        began, seconds = graded.at - verdict.duration, verdict.duration
        event = Happening("evaluate", began, seconds, row["outcome"], summary.error)
        happened(db, graded.lease_id, event)


def _keep_patch(db: Connection, lease_id: str, patch: str) -> None:
    db.execute("REPLACE INTO patches VALUES (?, ?)", (lease_id, patch))
