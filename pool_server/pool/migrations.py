"""Brings the leases in an older `state.db` to today's format."""

import json
import sqlite3
from typing import Any


def to_format_2(db: sqlite3.Connection) -> None:
    for lease_id, record in db.execute("SELECT id, record FROM leases").fetchall():
        row = json.loads(record)
        terms = row["terms"]
        terms["phase"] = terms.pop("ended", None) or _open_phase(terms)
        terms["idempotency_key"] = terms.pop("origin", "")
        terms["cache_key"] = terms.pop("facts_key", "")
        terms["graded_in"] = _environment(terms)
        db.execute("UPDATE leases SET record = ? WHERE id = ?", (json.dumps(row), lease_id))


def _open_phase(terms: dict[str, Any]) -> str:
    # The mark also stayed after a script timed out, while an agent went on working.
    return "grading" if terms.pop("evaluating", False) and terms.get("for_evaluation") else "used"


def _environment(terms: dict[str, Any]) -> dict[str, Any]:
    """Where steps are kept as images, the blueprint's image has their result already."""
    blueprint = terms["evaluation_blueprint"]
    spec, steps = blueprint["spec"], {s["name"]: s["script"] for s in blueprint.get("steps", ())}
    return {name: spec[name] for name in ("image", "memory", "cpus")} | {
        "cwd": blueprint["cwd"],
        "network": spec["network"] if terms.get("for_evaluation") else None,
        "setup": steps.get("setup"),
        "hide_future": "hide_future" in steps,
    }
