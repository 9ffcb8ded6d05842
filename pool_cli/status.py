"""`swe-pool status`."""

from itertools import accumulate
from typing import Annotated

import typer
from rich.table import Table

from pool_cli import terminal
from pool_cli.terminal import duration, plain, table, toned
from pool_protocol.records import ActivityReply, Span, Timing, add_up
from pool_protocol.wire import NodeStatus, StatusReply

_STAGES = {
    "queue": "waiting for a slot",
    "pull": "pulling images",
    "start": "starting containers",
    "exec": "commands",
    "diff": "diffs",
    "evaluate": "evaluations",
}


def status(
    span: Annotated[Span, typer.Option(help="How far back the timings and counts go.")] = "15m",
    url: terminal.Url = None,
    as_json: terminal.Json = False,
) -> None:
    """Show the nodes and where the time goes. Exits with 1 if a node is down."""
    pool = terminal.connect(url)
    now = terminal.fetch(pool, StatusReply, "/status").pool
    intervals = terminal.fetch(pool, ActivityReply, "/activity", span=span).intervals
    recent = add_up(0, intervals)
    if as_json:
        terminal.show_json(
            {"pool": now, "span": span, **recent.model_dump(exclude={"at", "peaks"})}
        )
    else:
        timed = {
            name: recent.timings[key] for key, name in _STAGES.items() if key in recent.timings
        }
        terminal.show(
            nodes_table(now.nodes),
            "",
            table(
                [f"IN THE LAST {span}", ">COUNT", ">MEAN", ">95% WITHIN", ">TOTAL"],
                ([name, *_figures(timing)] for name, timing in timed.items()),
            )
            if timed
            else f"Nothing ran in the last {span}.",
            "",
            plain(f"Verdicts: {_tally(recent.outcomes)}\nErrors:   {_tally(recent.errors)}"),
        )
    if not all(node.healthy for node in now.nodes):
        for reason in filter(None, (node.error for node in now.nodes)):
            typer.echo(terminal.one_line(reason), err=True)
        raise typer.Exit(1)


def nodes_table(nodes: list[NodeStatus]) -> Table:
    rows = (
        [
            node.url,
            toned("down" if not node.healthy else "draining" if node.draining else "up"),
            f"{node.active_containers}/{node.max_containers}",
            node.leases,
            node.warm,
            node.waiting,
        ]
        for node in nodes
    )
    return table(["~NODE", "STATE", ">SLOTS", ">LEASES", ">WARM", ">WAITING"], rows)


def _figures(timing: Timing) -> list[object]:
    bounds, counts = zip(*sorted((float(b), n) for b, n in timing.counts.items()), strict=True)
    total = sum(counts)
    p95 = next(b for b, n in zip(bounds, accumulate(counts), strict=True) if n >= 0.95 * total)
    within = "over 30 min" if p95 == float("inf") else duration(p95)
    return [total, duration(timing.seconds / total), within, duration(timing.seconds)]


def _tally(counts: dict[str, int]) -> str:
    most_first = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{number} {name}" for name, number in most_first) or "none"
