"""The options that the batch commands share."""

import math
from pathlib import Path
from typing import Annotated

import typer

_CHOOSING = "Choosing tasks"
_GRADING = "Grading (a change grades everything again)"
_RUNNING = "Running"


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("must be a finite number")
    return value


def size(text: str) -> int:
    from pool_protocol.fields import parse_size

    try:
        return int(parse_size(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Tasks = Annotated[
    str,
    typer.Option(
        metavar="SOURCE",
        help="A JSON lines, JSON or Parquet file, a dataset folder, or a Hugging Face name. "
        "Choose a split as NAME:SPLIT.",
    ),
]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="The folder for results. A rerun resumes from it.")
]
Ids = Annotated[
    list[str] | None,
    typer.Option(
        "--id",
        metavar="ID",
        help="Only these tasks: ids or globs such as 'django__*'. Repeat it, or use commas.",
        rich_help_panel=_CHOOSING,
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID", help="Not these tasks, given as --id is.", rich_help_panel=_CHOOSING
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        min=0.1,
        max=7 * 24 * 3600,
        metavar="SECONDS",
        callback=_finite,
        help="The limit on each eval script.",
        show_default="the task's, else 1800",
        rich_help_panel=_GRADING,
    ),
]
ProtectTests = Annotated[
    bool | None,
    typer.Option(
        "--protect-tests/--no-protect-tests",
        help="Leave out a patch's changes to tests and their configuration.",
        show_default="the pool's",
        rich_help_panel=_GRADING,
    ),
]
Cwd = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="Where the repository is in the image.",
        show_default="/testbed",
        rich_help_panel=_GRADING,
    ),
]
Network = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The network of each evaluation, or none.",
        show_default="the pool's --eval-network",
        rich_help_panel=_GRADING,
    ),
]
Memory = Annotated[
    int | None,
    typer.Option(
        parser=size,
        metavar="SIZE",
        help="The memory of each evaluation, such as 8g.",
        show_default="the pool's",
        rich_help_panel=_GRADING,
    ),
]
Cpus = Annotated[
    float | None,
    typer.Option(
        min=0.01,
        metavar="N",
        callback=_finite,
        help="The cores of each evaluation.",
        show_default="the pool's",
        rich_help_panel=_GRADING,
    ),
]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The pool to use.",
        show_default="SWE_ENV_SERVER_URL, else a pool of its own",
        rich_help_panel=_RUNNING,
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=1024,
        metavar="N",
        help="How many evaluations run at once.",
        show_default="one a core, or half of a given pool's slots",
        rich_help_panel=_RUNNING,
    ),
]
Retries = Annotated[
    int,
    typer.Option(
        min=0,
        metavar="N",
        help="How often to run an evaluation again that the pool lost.",
        rich_help_panel=_RUNNING,
    ),
]
Patience = Annotated[
    float,
    typer.Option(
        min=0,
        metavar="SECONDS",
        callback=_finite,
        help="How long to keep retrying while the pool, its engine or a registry is down.",
        rich_help_panel=_RUNNING,
    ),
]
