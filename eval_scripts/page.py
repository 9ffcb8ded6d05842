"""A run as one HTML page, which loads nothing and runs no script."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from eval_scripts.jobs import Result
from pool_protocol.wire import Verdict

Tone = Literal["bad", "unknown", "idle", "good"]
"""Failed, left without a verdict, not tried, or passed."""

_ORDER: tuple[Tone, ...] = ("unknown", "bad", "good", "idle")
_MAX_TESTS = 200
_MAX_OUTPUT = 3000


class Entry(NamedTuple):
    instance_id: str
    repo: str
    status: str
    tone: Tone
    note: str = ""


class _Tally:
    def __init__(self, entries: Iterable[Entry]) -> None:
        tones = Counter(entry.tone for entry in entries)
        self.good, self.unknown = tones["good"], tones["unknown"]
        self.graded = self.good + tones["bad"]
        self.rate = f"{self.good / self.graded:.1%}" if self.graded else ""


def headline(entries: Sequence[Entry], success: str) -> str:
    tally = _Tally(entries)
    return f"{tally.good} of {tally.graded} {success}" + (tally.rate and f" ({tally.rate})")


def write_page(
    path: Path,
    subject: str,
    success: str,
    entries: Sequence[Entry],
    results: Callable[[str], Iterable[Result]],
    notes: Sequence[str] = (),
) -> None:
    """`success` is the word for a good task. `results` reads one task's results from disk."""
    import jinja2  # Here, so that commands which write no page start sooner.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("eval_scripts", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["words"] = lambda name: name.replace("_", " ")
    templates.globals.update(tally=_Tally, gist=_gist, max_tests=_MAX_TESTS, max_output=_MAX_OUTPUT)
    ordered = sorted(entries, key=lambda entry: _ORDER.index(entry.tone))
    page = templates.get_template("page.html").stream(
        title=headline(entries, success),
        subject=subject,
        notes=notes,
        success=success,
        entries=ordered,
        counts=Counter((entry.status, entry.tone) for entry in ordered),
        results_of=results,
    )
    page.dump(str(path), encoding="utf-8", errors="replace")


def _gist(verdict: Verdict) -> str:
    parts = [
        f"{len(tests.failure)} of {len(tests.failure) + len(tests.success)} {name} failed"
        for name, tests in verdict.tests or ()
        if tests.failure
    ]
    return " · ".join(parts + ["has warnings"] * bool(verdict.warnings))
