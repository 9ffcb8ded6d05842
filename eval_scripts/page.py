"""A run as one HTML page, which loads nothing and runs no script."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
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


def headline(entries: Sequence[Entry], success: str) -> str:
    good, counted, _ = _tally(entries)
    return f"{good} of {counted} {success}" + (f" ({good / counted:.1%})" if counted else "")


def write_page(
    path: Path,
    subject: str,
    success: str,
    entries: Sequence[Entry],
    results: Callable[[str], Iterable[Result]],
) -> None:
    """`success` is the word for a good task. `results` reads one task's results from disk."""
    title = escape(headline(entries, success))
    style = files("eval_scripts").joinpath("page.css").read_text()
    ordered = sorted(entries, key=lambda entry: _ORDER.index(entry.tone))
    with path.open("w", encoding="utf-8", errors="replace") as page:
        page.write(
            '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            f"<title>{title} · swe-pool</title>\n<style>\n{style}</style>\n"
            f'<h1>{title}</h1>\n<p class="soft">{escape(subject)}</p>\n'
        )
        page.writelines(_counts(ordered))
        page.writelines(_repositories(entries, success))
        page.write("<h2>Tasks</h2>\n")
        for entry in ordered:
            if entry.tone != "idle":
                page.writelines(_task(entry, list(results(entry.instance_id))))
        page.write("</html>\n")


def _tally(entries: Iterable[Entry]) -> tuple[int, int, int]:
    """How many passed, how many have a verdict, and how many were tried and have none."""
    tones = Counter(entry.tone for entry in entries)
    return tones["good"], tones["good"] + tones["bad"], tones["unknown"]


def _counts(entries: Sequence[Entry]) -> Iterator[str]:
    yield '<div class="counts">'
    for (status, tone), count in Counter((entry.status, entry.tone) for entry in entries).items():
        yield f'<div><b class="{tone}">{count}</b>{_words(status)}</div>'
    yield "</div>\n"
    if left_out := sum(entry.tone in ("unknown", "idle") for entry in entries):
        yield f'<p class="soft">Rates leave out the {left_out} of {len(entries)} '
        yield "tasks that were not graded.</p>\n"


def _repositories(entries: Sequence[Entry], success: str) -> Iterator[str]:
    by_repo = defaultdict(list)
    for entry in entries:
        by_repo[entry.repo or "(no repository)"].append(entry)
    yield f"<h2>By repository</h2>\n<table><tr><th>Repository<th>{escape(success.capitalize())}"
    yield '<th>No verdict<th>Rate<th class="bar">\n'
    for repo, members in sorted(by_repo.items()):
        good, counted, unknown = _tally(members)
        rate = f"{good / counted:.1%}" if counted else ""
        yield f"<tr><td>{escape(repo)}<td>{good} of {counted}<td>{unknown or ''}<td>{rate}"
        yield f'<td class="bar"><div><span style="width:{rate or 0}"></span></div>\n'
    yield "</table>\n"


def _task(entry: Entry, results: list[Result]) -> Iterator[str]:
    yield f'<details><summary><b class="{entry.tone}">{_words(entry.status)}</b> '
    yield escape(entry.instance_id)
    if len(results) == 1 and results[0].verdict and (gist := _gist(results[0].verdict)):
        yield f' <span class="soft">{gist}</span>'
    yield "</summary>\n"
    for result in results:
        yield "<section>"
        if len(results) > 1:
            yield f"<h3>{escape(result.trial)}</h3>"
        if result.failure:
            yield f"<p>{escape(result.failure.message)} ({escape(result.failure.code)})</p>"
        if result.verdict:
            yield from _verdict(result.verdict, result.log, show_output=entry.tone != "good")
        yield "</section>\n"
    yield "</details>\n"


def _gist(verdict: Verdict) -> str:
    parts = [f"{len(failed)} of {total} {name} failed" for name, failed, total in _failed(verdict)]
    return " · ".join(parts + ["has warnings"] * bool(verdict.warnings))


def _failed(verdict: Verdict) -> Iterator[tuple[str, list[str], int]]:
    for name, tests in verdict.tests or ():
        if tests.failure:
            yield name, tests.failure, len(tests.failure) + len(tests.success)


def _verdict(verdict: Verdict, log: str | None, show_output: bool) -> Iterator[str]:
    link = f' · <a href="./{escape(log)}">log</a>' if log else ""
    yield f'<p class="soft">{_words(verdict.outcome)} · graded by {_words(verdict.graded_by)}'
    yield f" · {verdict.duration:.1f} s{link}</p>"
    if verdict.error:
        yield f"<p>{escape(verdict.error)}</p>"
    for warning in verdict.warnings:
        yield f'<p class="unknown">{escape(warning)}</p>'
    for name, failed, _ in _failed(verdict):
        yield f"<h3>Failed in {name}</h3><ul>"
        yield from (f"<li><code>{escape(test)}</code>" for test in failed[:_MAX_TESTS])
        if len(failed) > _MAX_TESTS:
            yield f"<li>and {len(failed) - _MAX_TESTS} more, listed in results.jsonl"
        yield "</ul>"
    if show_output and not verdict.resolved and verdict.output.strip():
        yield f"<pre>{escape(verdict.output[-_MAX_OUTPUT:])}</pre>"


def _words(name: str) -> str:
    return escape(name.replace("_", " "))
