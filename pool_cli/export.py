"""`swe-pool export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pool_cli import terminal
from pool_client import PoolError


def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="'' for the episodes that have none.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write.", show_default="standard output"),
    ] = None,
    group: terminal.Group = None,
    label: terminal.Labels = None,
    details: Annotated[
        bool, typer.Option(help="Give each episode's commands, patch and verdict.")
    ] = True,
    url: terminal.Url = None,
) -> None:
    """Write a run's episodes as JSON lines, the newest first."""
    pool, labels = terminal.connect(url), terminal.labels(label)
    if not out and sys.stdout.isatty():
        raise typer.BadParameter("give a file, or send the output to a pipe", param_hint="--out")
    try:
        count = pool.export(
            run, out or sys.stdout.buffer, group=group, labels=labels, details=details
        )
    except BrokenPipeError:
        raise  # Typer ends quietly, as `head` expects.
    except OSError as error:
        raise PoolError(f"cannot write {out or 'the output'}: {error.strerror}") from None
    if not count:
        raise PoolError(f"no episode of the run {run!r} matches: `swe-pool leases` shows the runs")
    typer.echo(f"Wrote {terminal.counted(count, 'episode')}.", err=True)
