"""`swe-pool leases`."""

import json
import shutil
import sys
import time
from typing import Annotated

import typer

from pool_cli import terminal
from pool_cli.terminal import clock, duration, toned
from pool_client import Outcome
from pool_protocol.records import MAX_PAGE, Kind, LeasesReply, LeaseSummary, State

_HEADINGS = ("LEASE", "~INSTANCE", "STATE", "OUTCOME")
_MORE_HEADINGS = ("~RUN", "KIND", ">GRANTED", ">WAITED", ">COMMANDS", ">HELD")
_WIDE = 140


def leases(
    instance: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only where the instance id contains this.")
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="LABEL", help="Only this run's.")] = None,
    group: terminal.Group = None,
    label: terminal.Labels = None,
    state: Annotated[
        State | None,
        typer.Option("--state", metavar="STATE", help="Only open, closed, expired or lost ones."),
    ] = None,
    outcome: Annotated[
        Outcome | None,
        typer.Option(
            "--outcome", metavar="OUTCOME", help=f"Only with this verdict: {', '.join(Outcome)}."
        ),
    ] = None,
    kind: Annotated[
        Kind | None,
        typer.Option("--kind", metavar="KIND", help="Only rollout or evaluation leases."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = 30,
    url: terminal.Url = None,
    as_json: terminal.Json = False,
) -> None:
    """List leases, open and ended, the newest first."""
    pool, found, more = terminal.connect(url), list[LeaseSummary](), True
    filters = {
        "instance_id": instance,
        "run": run,
        "group": group,
        "labels": json.dumps(terminal.labels(label)) if label else None,
        "state": state,
        "outcome": outcome,
        "kind": kind,
    }
    while more and len(found) < limit:
        page = terminal.fetch(
            pool,
            LeasesReply,
            "/leases",
            **filters,
            limit=min(limit - len(found), MAX_PAGE),
            before=found[-1].granted_at if found else None,
        )
        found += page.leases
        more = page.more
    if as_json:
        terminal.show_json(found)
    elif found:
        narrow = sys.stdout.isatty() and shutil.get_terminal_size().columns < _WIDE
        headings = _HEADINGS if narrow else (*_HEADINGS, *_MORE_HEADINGS)
        terminal.show(terminal.table(headings, (_row(each)[: len(headings)] for each in found)))
    else:
        typer.echo("No lease matches." if any(filters.values()) else "No leases yet.", err=True)
    if page.unreachable:
        missing = terminal.one_line(", ".join(page.unreachable))
        typer.echo(f"The leases of {missing} are missing: no answer came.", err=True)
    if more:
        typer.echo("There are older ones: raise --limit.", err=True)


def _row(lease: LeaseSummary) -> list[object]:
    return [
        lease.lease_id,
        lease.instance_id or "-",
        toned("busy" if lease.busy else lease.state),
        toned(lease.outcome),
        lease.run or "-",
        lease.kind,
        clock(lease.granted_at),
        duration(lease.allocate_seconds),
        lease.commands,
        duration((lease.ended_at or time.time()) - lease.granted_at),
    ]
