"""Adds up a run's episodes. These run in the writer's thread, and SQLite does the counting."""

from sqlite3 import Connection, Cursor

from pool_protocol import runs
from pool_server.records.queries import STATUS, conditions

_TALLY = (
    "count(*) AS episodes, count(outcome) AS graded, "
    "count(*) FILTER (WHERE outcome = 'resolved') AS resolved, total(reward) AS reward, "
    "min(granted_at) AS first_at, max(granted_at) AS last_at"
)
_STAGES = {
    "queue": "queue_seconds",
    "pull": "pull_seconds",
    "setup": "setup_seconds",
    "start": "start_seconds",
    "commands": "command_seconds + file_seconds",
    "grading": "diff_seconds + evaluate_seconds + graded_apart_seconds",
    "worker": "max(0, ended_at - granted_at - command_seconds - file_seconds - diff_seconds "
    "- evaluate_seconds)",
}
_VALUES_OF_A_LABEL = 1000


def latest(db: Connection, query: runs.RunsQuery) -> runs.RunsReply:
    rows = db.execute(
        f"SELECT run, {_TALLY} FROM leases NOT INDEXED WHERE episode GROUP BY run "
        "ORDER BY last_at DESC LIMIT ?",
        (query.limit,),
    )
    return runs.RunsReply(runs=[runs.Run(**row) for row in rows])


def report(db: Connection, query: runs.ReportQuery) -> runs.Report:
    where, values = conditions(query)

    def select(what: str, rest: str = "", source: str = "leases") -> Cursor:
        return db.execute(f"SELECT {what} FROM {source} WHERE episode AND {where} {rest}", values)

    def scores(by: str) -> dict[str, runs.Scores]:
        rows = select(
            f"{by}, count(*), sum(outcome = 'resolved'), min(reward), max(reward)",
            f"AND outcome IS NOT NULL AND {by} != '' GROUP BY 1 "
            f"ORDER BY max(granted_at) DESC LIMIT {runs.MAX_NAMES}",
        )
        return {row[0]: row[1:] for row in rows}

    step = runs.step_for(select("max(granted_at) - min(granted_at)").fetchone()[0] or 0)
    points = select(_TALLY, f"GROUP BY CAST(granted_at AS INTEGER) / {step} ORDER BY first_at")
    timed = ", ".join(f"total({each}), coalesce(max({each}), 0)" for each in _STAGES.values())
    times = select(timed, "AND ended_at IS NOT NULL").fetchone()
    # Each name's newest values first, so that a label that never repeats crowds out no other.
    slices = select(
        f"key AS name, value, {_TALLY}, "
        "row_number() OVER (PARTITION BY key ORDER BY max(granted_at) DESC) AS place",
        f"GROUP BY key, value ORDER BY place LIMIT {runs.MAX_SLICES}",
        "leases, json_each(labels)",
    ).fetchall()
    labels = [runs.Slice(**row) for row in slices if row["place"] <= _VALUES_OF_A_LABEL]
    # Beside one max(), SQLite takes a plain column from the row that has that maximum.
    faults = select(
        "fault, count(*) AS episodes, count(outcome) AS graded, max(granted_at) AS at, "
        "fault_message AS message",
        "AND fault != '' GROUP BY fault",
    ).fetchall()
    faults += db.execute(
        "SELECT fault, count(*) AS refusals, max(at) AS at, fault_message AS message "
        f"FROM refusals WHERE {where} GROUP BY fault",
        values,
    )
    tasks, groups = scores("task"), scores('"group"')
    return runs.Report(
        outcomes=dict(map(tuple, select(f"{STATUS}, count(*)", "GROUP BY 1"))),
        step=step,
        points=[runs.Tally(**row) for row in points],
        seconds={name: times[2 * n : 2 * n + 2] for n, name in enumerate(_STAGES)},
        faults=runs.merge_faults(runs.Fault(**row) for row in faults),
        labels=labels,
        tasks=tasks,
        groups=groups,
        cut=len(labels) < len(slices)
        or len(slices) == runs.MAX_SLICES
        or runs.MAX_NAMES in (len(tasks), len(groups)),
    )
