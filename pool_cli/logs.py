"""`swe-pool logs`."""

import contextlib
import textwrap
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import quote

import typer
from rich.text import Text

from pool_cli import terminal
from pool_cli.terminal import clock, counted, duration, one_line, plain, toned
from pool_client import FileNotFound, LeaseNotFound, PoolError, SyncPool
from pool_protocol.records import EvaluationReply, Event, LeaseReply

_SHORT = 6


def logs(
    identifier: Annotated[
        str, typer.Argument(metavar="ID", help="A lease's id, or an evaluation's.")
    ],
    full: Annotated[
        bool, typer.Option("--full", help="All that is kept of each output, not just its end.")
    ] = False,
    patch: Annotated[bool, typer.Option("--patch", help="Print only the patch.")] = False,
    eval_log: Annotated[
        bool, typer.Option("--eval-log", help="Print only the evaluation's whole log.")
    ] = False,
    url: terminal.Url = None,
    as_json: terminal.Json = False,
) -> None:
    """Show what a lease ran, and why its patch got its verdict."""
    if patch + eval_log + as_json > 1:
        raise typer.BadParameter("give only one of --patch, --eval-log and --json")
    if not identifier.strip("./ "):
        raise typer.BadParameter("is empty: `swe-pool leases` lists the ids", param_hint="ID")
    pool = terminal.connect(url)
    record, verdict = _find(pool, identifier)
    if patch:
        text = record.patch if record else verdict.patch if verdict else None
        if text is None:
            raise PoolError(f"no patch was taken from the lease {identifier}")
        terminal.show_raw(text)
    elif eval_log:
        if verdict is None:
            raise PoolError(f"no evaluation of the lease {identifier} is on record")
        terminal.show_raw(pool.evaluation_log(verdict.evaluation.evaluation_id))
    elif as_json:
        found = record.model_dump(mode="json", exclude={"ok"}) if record else {}
        terminal.show_json(found | {"verdict": verdict and verdict.model_dump(exclude={"ok"})})
    else:
        terminal.show(*(_story(record, full) if record else ()))
        terminal.show(*(_explanation(verdict, full) if verdict else ["No verdict is on record."]))


def _find(pool: SyncPool, identifier: str) -> tuple[LeaseReply | None, EvaluationReply | None]:
    record, verdict = None, None
    with contextlib.suppress(LeaseNotFound):
        record = terminal.fetch(pool, LeaseReply, f"/leases/{_quoted(identifier)}")
    if evaluation_id := record.lease.evaluation_id if record else identifier:
        with contextlib.suppress(FileNotFound, LeaseNotFound):
            verdict = terminal.fetch(
                pool, EvaluationReply, f"/evaluations/{_quoted(evaluation_id)}"
            )
    if not record and not verdict:
        raise LeaseNotFound(
            f"there is no record of a lease or an evaluation {identifier}: `swe-pool leases` "
            "lists those that are kept"
        )
    return record, verdict


def _quoted(identifier: str) -> str:
    return quote(identifier, safe="", errors="replace")


def _story(record: LeaseReply, full: bool) -> Iterator[Text | str]:
    lease = record.lease
    ending = f" at {clock(lease.ended_at)}" if lease.ended_at else ""
    waits = {
        "queue": lease.queue_seconds,
        "image": lease.pull_seconds,
        "set-up": lease.setup_seconds,
        "start": lease.start_seconds,
    }
    facts = {
        "Lease": f"{lease.lease_id} ({lease.kind})",
        "Instance": lease.instance_id,
        "Run": lease.run,
        "Group": lease.group,
        "Labels": ", ".join(f"{name}={value}" for name, value in lease.labels.items()),
        "Node": lease.node,
        "Image": lease.image and f"{lease.image} ({lease.image_id[:19]})",
        "State": lease.state + ending + (f": {lease.cause}" if lease.cause else ""),
        "Waited": ", ".join(f"{name} {duration(each)}" for name, each in waits.items() if each),
        "Commands": f"{lease.commands} in {duration(lease.command_seconds)}",
        "Fault": lease.fault,
    }
    yield from (_fact(name, value) for name, value in facts.items() if value)
    yield ""
    for event in record.events:
        if event.omitted_before:
            yield plain(f"({counted(event.omitted_before, 'event')} not kept)", "dim")
        yield _headline(event, full)
        if event.output.strip():
            yield _indented(event.output, full)
    yield "(a call is in flight)\n" if lease.busy else ""


def _headline(event: Event, full: bool) -> Text:
    text = event.text.strip()
    if not full and (len(text) > 200 or "\n" in text):
        text = text.split("\n")[0][:200] + " ..."
    problem = (
        "out of memory" if event.oom_killed else event.returncode and f"exit {event.returncode}"
    )
    problem = "timed out" if event.timed_out else problem
    return Text.assemble(
        (f"{clock(event.at)} {duration(event.seconds):>8}  ", "dim"),
        plain(f"$ {text}" if event.kind == "exec" else f"{event.kind}: {text}", "bold"),
        (f"  [{problem}]" if problem else "", "red"),
    )


def _explanation(verdict: EvaluationReply, full: bool) -> Iterator[Text | str]:
    graded = verdict.evaluation
    how = f", graded by {graded.graded_by} in {duration(graded.seconds)}"
    yield Text.assemble(_fact("Verdict", ""), toned(graded.outcome), how)
    if verdict.reward is not None:
        yield _fact("Reward", f"{verdict.reward:g}")
        yield _fact("Guards", ", ".join(verdict.guards) or "none")
    yield _fact("Status", str(graded.returncode))
    if graded.passed is not None:
        yield _fact("Tests", f"{graded.passed} passed, {graded.failed} failed")
    if graded.error:
        yield _fact("Error", graded.error)
    yield from (_fact("Warning", warning) for warning in verdict.warnings)
    for name, tests in verdict.failed_tests.items():
        shown = tests if full else tests[:20]
        for test in shown:
            nearest = verdict.missing_tests.get(test)
            hint = f"; the log has {nearest}" if nearest else ""
            yield _fact("Failed" if nearest is None else "Missing", f"{test} ({name}){hint}")
        if len(shown) < len(tests):
            yield _fact("Failed", f"{len(tests) - len(shown)} more: --full shows them")
    yield _fact("Whole log", f"swe-pool logs {graded.evaluation_id} --eval-log")
    if verdict.output.strip():
        yield ""
        yield _indented(verdict.output, full, 3 * _SHORT)


def _fact(name: str, value: str) -> Text:
    return Text.assemble((f"{name:<11}", "bold"), one_line(value))


def _indented(output: str, full: bool, most: int = _SHORT) -> Text:
    lines = output.replace("\r\n", "\n").rstrip().split("\n")
    if not full and len(lines) > most + 1:
        lines = [f"... {len(lines) - most} more lines: --full shows them", *lines[-most:]]
    # The bar keeps an output from passing for our own lines.
    return Text(textwrap.indent(terminal.visible("\n".join(lines)), "    | ", lambda _: True))
