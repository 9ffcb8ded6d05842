"""A made-up run of 10,000 episodes, written by the code that writes a real one's records."""

import random
import time

from pool_protocol.runs import Refusal
from pool_protocol.wire import Verdict
from pool_server.config.node import RecordSettings
from pool_server.records import entries
from pool_server.records.archive import Archive
from pool_server.records.entries import Graded, Happening
from pool_server.records.excerpts import Redactor
from tests.operator.test_bounds import terms

RUN, GROUPS, SIZE, TASKS = "grpo-32b", 1250, 8, 250
FAILED, MISSING = "tests/test_cart.py::test_total", "tests/test_cart.py::test_discount[10]"
_RARE = ["patch_rejected"] * 6 + ["timeout", "no_results"] * 2 + ["tampered", "forfeited", "lost"]


def write(folders, commands=3, output=200):
    """Deals the episodes out to these state folders, and gives each one's (task, step, outcome)."""
    chance, began, settings, plan = random.Random(1), time.time() - 6 * 3600, RecordSettings(), []
    for group in range(GROUPS):
        task, step = group * 77 % TASKS, group // 25
        skill = 0 if task < 30 else 1 if task >= 238 else task / 400 + step / 110 - 0.1
        for _ in range(SIZE):
            outcome = "resolved" if chance.random() < skill else "tests_failed"
            if outcome != "resolved" and chance.random() < 0.12:
                outcome = chance.choice(_RARE)
            plan.append((group, f"shop__cart-{1000 + task}", step, outcome))
    for place, folder in enumerate(folders):
        folder.mkdir(exist_ok=True)
        archive = Archive(folder, settings.record_ttl, settings.record_budget)
        with archive.transaction() as db:
            for number in range(place, len(plan), len(folders)):
                at = began + 2 * number
                _episode(db, chance, at, *plan[number], commands, output)
            message = "no room after 240 s, with 64 of 64 slots in use"
            full = Refusal(run=RUN, task="", fault="pool_full", fault_message=message)
            entries.refused(db, full, began)
        archive.prune(time.time())
        archive.close()
    return [each[1:] for each in plan]


def _episode(db, chance, at, group, task, step, outcome, commands, output):
    lease = terms(f"{chance.getrandbits(96):024x}", at)
    lease.instance_id, lease.run, lease.group = task, RUN, f"g{group}"
    lease.labels = {"step": str(step), "split": "hard" if task < "shop__cart-1100" else "easy"}
    entries.opened(db, lease, "sha256:0")
    queue = chance.expovariate(0.5)
    entries.waited(db, lease.id, task, {"queue": queue, "pull": 0, "setup": 1, "start": 0.3})
    entries.happened(db, lease.id, Happening("allocate", at - queue - 1.3, queue + 1.3, "image"))
    for _ in range(commands):
        at += chance.uniform(2, 30)
        entries.happened(db, lease.id, Happening("exec", at, 1.5, "pytest -x", "." * output, 0))
    if outcome == "lost":
        return entries.ended(db, lease.id, "lost", "the container was removed", at + 2)
    failures = [FAILED, MISSING] * (outcome == "tests_failed")
    verdict = Verdict(
        resolved=outcome == "resolved",
        outcome=outcome,
        graded_by="tests",
        returncode=0,
        evaluation_id=lease.id[::-1],
        duration=12,
        output="." * 8 * output,
        tests={
            "FAIL_TO_PASS": {"success": [], "failure": failures},
            "PASS_TO_PASS": {"success": ["tests/test_cart.py::test_empty"], "failure": []},
        },
        missing_tests={MISSING: MISSING.replace("10", "10.0")} if failures else {},
    )
    patch = f"diff --git a/cart.py b/cart.py\n@@ -1 +1 @@\n-total = 0\n+total = '{lease.id}'\n"
    graded = Graded(lease.id, task, RUN, lease.group, lease.labels, "", patch, at + 14, 12)
    entries.evaluated(db, graded, verdict, Redactor())
    return entries.ended(db, lease.id, "closed", "", at + 14)
