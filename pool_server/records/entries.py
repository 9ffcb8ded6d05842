"""How each thing that happens is written down. These run in the writer's thread."""

import hashlib
import json
import time
from collections.abc import Mapping
from itertools import islice
from sqlite3 import Connection
from typing import NamedTuple

from pool_protocol.errors import ContainerLost, LeaseExpired
from pool_protocol.records import EvaluationSummary
from pool_protocol.runs import Note, NoteReply, Refusal
from pool_protocol.wire import Verdict, task_id
from pool_server.pool.terms import Terms
from pool_server.records.excerpts import Redactor
from pool_server.stages import Stage

PATCH_HEADER = "diff --git "
_PATCH_ENDS = (768 << 10, 256 << 10)
_MAX_FAILED_TESTS = 1000
_FAULT_OF_AN_END = {"lost": ContainerLost.code, "expired": LeaseExpired.code}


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
    group: str
    labels: dict[str, str]
    image_id: str
    patch: str
    at: float
    seconds: float
    """All that the caller waited, with the wait for a container to grade in."""


def patch_id(instance_id: str, patch: str) -> str:
    """The same after a worker has trimmed the patch, or dropped the lines before it."""
    body = patch[max(patch.find(PATCH_HEADER), 0) :].strip()
    named = f"{task_id(instance_id)}\0{body}"
    return hashlib.sha256(named.encode(errors="replace")).hexdigest()[:16]


def opened(db: Connection, terms: Terms, image_id: str) -> None:
    kind = "evaluation" if terms.for_evaluation else "rollout"
    row = {
        "lease_id": terms.id,
        "kind": kind,
        "episode": not terms.for_evaluation,
        "instance_id": terms.instance_id,
        "task": task_id(terms.instance_id),
        "run": terms.run,
        "group": terms.group,
        "labels": json.dumps(terms.labels),
        "image": terms.image,
        "image_id": image_id,
        "granted_at": terms.granted_at,
    }
    again = "ON CONFLICT (lease_id) DO UPDATE SET state = 'open', cause = '', ended_at = NULL"
    _insert(db, "leases", row, again)


def waited(db: Connection, lease_id: str, task: str, seconds: Mapping[Stage, float]) -> None:
    db.execute(
        "UPDATE leases SET task = :task, queue_seconds = :queue, pull_seconds = :pull, "
        "setup_seconds = :setup, start_seconds = :start WHERE lease_id = :lease_id",
        {"lease_id": lease_id, "task": task, **{str(k): v for k, v in seconds.items()}},
    )


def faulted(db: Connection, lease_id: str, code: str, message: str) -> None:
    db.execute(
        "UPDATE leases SET fault = ?, fault_message = ?, episode = episode OR outcome IS NULL "
        "WHERE lease_id = ?",
        (code, message, lease_id),
    )


def refused(db: Connection, refusal: Refusal, at: float) -> None:
    tags = {"run": refusal.run or "", "group": refusal.group or ""}
    labels = json.dumps(refusal.labels or {})
    _insert(db, "refusals", dict(refusal) | tags | {"labels": labels, "at": at})


def ended(db: Connection, lease_id: str, state: str, cause: str, at: float) -> None:
    db.execute(
        "UPDATE leases SET state = ?, cause = ?, ended_at = ? WHERE lease_id = ?",
        (state, cause, at, lease_id),
    )
    if code := _FAULT_OF_AN_END.get(state):
        faulted(db, lease_id, code, cause or "no call or heartbeat came within the lease's ttl")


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
        reward=verdict.reward,
        graded_by=verdict.graded_by,
        returncode=verdict.returncode,
        error=redactor.ends(verdict.error, 1000, 1000),
        passed=sum(len(each.success) for each in lists.values()) if lists else None,
        failed=sum(len(each.failure) for each in lists.values()) if lists else None,
    )
    row = summary.model_dump(mode="json", exclude={"node"})
    if not _insert(db, "evaluations", row, "ON CONFLICT DO NOTHING"):
        return  # Two identical calls shared one evaluation.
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
        "missing_tests": {
            redactor.ends(test, 1000, 0): redactor.ends(nearest, 1000, 0)
            for test, nearest in islice(verdict.missing_tests.items(), 2 * _MAX_FAILED_TESTS)
        },
    }
    db.execute("INSERT INTO evidence VALUES (?, ?)", (verdict.evaluation_id, json.dumps(evidence)))
    _link(db, graded, summary, patch)


def told(db: Connection, note: Note) -> NoteReply:
    if note.claimed:
        _mark_claimed(db, note.claimed)
    return NoteReply(claimed=bool(note.verdict and _offer(db, note.verdict)))


def _link(db: Connection, graded: Graded, verdict: EvaluationSummary, patch: str) -> None:
    """Give the verdict to its own lease, and to the rollouts that await one on its patch."""
    claimed, began = _offer(db, verdict), graded.at - graded.seconds
    lease_id = graded.lease_id or verdict.evaluation_id
    if not graded.lease_id and not claimed:  # It is an episode, though it had no container.
        names = {"lease_id": lease_id, "instance_id": graded.instance_id, "run": graded.run}
        times = {"granted_at": began, "ended_at": graded.at, "state": "closed"}
        _insert(db, "leases", names | times | {"kind": "evaluation", "image": "", "image_id": ""})
    own = db.execute("SELECT kind FROM leases WHERE lease_id = ?", (lease_id,)).fetchone()
    if own:
        db.execute(
            "UPDATE leases SET outcome = :outcome, reward = :reward, episode = 1, "
            "evaluation_id = :evaluation_id, patch_id = :patch_id, patch_at = :began, "
            "patch_printed = 0, graded_apart_seconds = 0, run = coalesce(nullif(run, ''), :run), "
            "task = coalesce(nullif(task, ''), :task), "
            '"group" = :group, labels = :labels WHERE lease_id = :lease_id',
            dict(verdict)
            | {"lease_id": lease_id, "began": began, "task": task_id(graded.instance_id)}
            | {"group": graded.group, "labels": json.dumps(graded.labels)},
        )
        _keep_patch(db, lease_id, patch)
        event = Happening("evaluate", began, graded.seconds, verdict.outcome, verdict.error)
        happened(db, lease_id, event)
    if claimed or (own and own["kind"] == "rollout"):
        _mark_claimed(db, verdict.evaluation_id)


def _offer(db: Connection, verdict: EvaluationSummary) -> bool:
    """Whether it is on a rollout's patch, and so no episode of its own."""
    db.execute(
        "UPDATE leases SET outcome = :outcome, reward = :reward, evaluation_id = :evaluation_id, "
        "graded_apart_seconds = :seconds WHERE patch_id = :patch_id AND outcome IS NULL "
        # One that may yet be graded, or that met a fault, does not get another rollout's reward.
        "AND ((fault = '' AND state != 'open') OR NOT EXISTS "
        "(SELECT 1 FROM leases WHERE lease_id = :lease_id AND kind = 'rollout'))",
        dict(verdict),
    )
    # Also where another verdict came first, as it does when a group's patches are alike.
    found = db.execute(
        "SELECT 1 FROM leases WHERE patch_id = :patch_id AND kind = 'rollout' "
        "AND :run IN ('', run)",
        dict(verdict),
    )
    return bool(found.fetchone())


def _mark_claimed(db: Connection, evaluation_id: str) -> None:
    db.execute("UPDATE evaluations SET of_a_rollout = 1 WHERE evaluation_id = ?", (evaluation_id,))
    db.execute(
        "UPDATE leases SET episode = 0 WHERE kind = 'evaluation' AND lease_id = "
        "(SELECT coalesce(lease_id, evaluation_id) FROM evaluations WHERE evaluation_id = ?)",
        (evaluation_id,),
    )


def _insert(db: Connection, table: str, row: Mapping[str, object], otherwise: str = "") -> bool:
    columns, values = '", "'.join(row), ", :".join(row)
    sql = f'INSERT INTO {table} ("{columns}") VALUES (:{values}) {otherwise}'
    return bool(db.execute(sql, row).rowcount)


def _keep_patch(db: Connection, lease_id: str, patch: str) -> None:
    db.execute("REPLACE INTO patches VALUES (?, ?)", (lease_id, patch))
