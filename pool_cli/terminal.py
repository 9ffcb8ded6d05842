"""What the operator's commands share: their options, their pool and how they print."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel, ValidationError
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from pool_client import PoolError, SyncPool

M = TypeVar("M", bound=BaseModel)
_PATIENCE = 2
# All that a terminal would act on, but for tab and newline, and what would reorder a line.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLES = {
    **dict.fromkeys(("resolved", "up", "ok"), "green"),
    **dict.fromkeys(
        ("tests_failed", "crashed", "tampered", "forfeited", "lost", "down", "fail"), "red"
    ),
    **dict.fromkeys(("timeout", "no_results", "patch_rejected", "expired"), "yellow"),
    **dict.fromkeys(("draining", "warn"), "yellow"),
    **dict.fromkeys(("open", "busy"), "blue"),
}

Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The pool or gateway. Its token is read from SWE_POOL_TOKEN.",
        show_default="SWE_ENV_SERVER_URL, else http://localhost:18090",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Group = Annotated[str | None, typer.Option(metavar="NAME", help="Only this group's.")]
Labels = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Only with this label. Repeat it for several."),
]


def labels(given: list[str] | None) -> dict[str, str] | None:
    pairs = [each.partition("=") for each in given or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise typer.BadParameter("must be NAME=VALUE, such as step=4", param_hint="--label")
    return {name: value for name, _, value in pairs} or None


def connect(url: str | None) -> SyncPool:
    return SyncPool(url, patience=_PATIENCE, slack=30)


def fetch(pool: SyncPool, model: type[M], path: str, **query: object) -> M:
    given = {name: str(value) for name, value in query.items() if value is not None}
    try:
        return model.model_validate(pool.request("GET", path, params=given))
    except ValidationError:
        raise PoolError(f"{pool.url}{path} does not answer as a swe-pool does") from None


def visible(text: str) -> str:
    """Control characters are shown, as in `\\x1b`, so that an agent cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def toned(word: str | None) -> Text:
    return plain(word or "-", _STYLES.get(word or "", ""))


def show(*things: RenderableType) -> None:
    # A pipe has no width to fit, and `grep` wants each row on one line.
    console = Console(width=None if sys.stdout.isatty() else 10_000, markup=False, emoji=False)
    for thing in things:
        console.print(thing, highlight=False, soft_wrap=not isinstance(thing, Table))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def show_raw(text: str) -> None:
    """Exact where it goes to a file or a program, such as `git apply`."""
    sys.stdout.buffer.write((visible(text) if sys.stdout.isatty() else text).encode())
    sys.stdout.buffer.flush()


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with `>` is that of numbers, and one with `~` of text that may fold."""
    result = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for heading in headings:
        result.add_column(
            heading.lstrip(">~"),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=not heading.startswith("~"),
            overflow="fold",
        )
    for row in rows:
        result.add_row(*(c if isinstance(c, Text) else Text(one_line(str(c))) for c in row))
    return result


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def clock(at: float) -> str:
    local = time.localtime(at)
    return time.strftime("%H:%M:%S" if local[:3] == time.localtime()[:3] else "%b %d %H:%M", local)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
