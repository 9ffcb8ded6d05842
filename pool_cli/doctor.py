"""`swe-pool doctor`."""

import typer
from rich.text import Text

from pool_cli import terminal


def doctor(context: typer.Context, as_json: terminal.Json = False) -> None:
    """Check that this machine can run a pool, and say how to mend what is wrong.

    It takes the settings of `swe-pool serve`. Exits with 1 if a check fails.
    """
    from pool_server.checkup import check_machine
    from pool_server.config.flags import parse_settings

    findings = check_machine(parse_settings(context.args, "swe-pool doctor"))
    if as_json:
        terminal.show_json([finding._asdict() for finding in findings])
    else:
        for check, result, found, cure in findings:
            lead = Text.assemble(terminal.toned(result), " " * (6 - len(result)), f"{check:<12}")
            terminal.show(Text.assemble(lead, terminal.one_line(found)))
            if cure:
                terminal.show(terminal.plain(f"{'':18}{cure}", "bold"))
    if any(finding.result == "fail" for finding in findings):
        raise typer.Exit(1)
