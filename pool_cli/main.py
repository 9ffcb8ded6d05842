"""Wires the client, the server and the batch commands together."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from pool_cli.close import close
from pool_cli.dataset import Evaluate, Prefetch, Validate
from pool_cli.demo import demo
from pool_cli.doctor import doctor
from pool_cli.drain import drain
from pool_cli.export import export
from pool_cli.leases import leases
from pool_cli.logs import logs
from pool_cli.mini import mini
from pool_cli.shell import shell
from pool_cli.status import status
from pool_cli.task import image, new
from pool_cli.terminal import visible
from pool_protocol.errors import PoolError
from pool_tasks import TaskError

_PASSES_FLAGS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(
    help="A container pool for training and evaluating coding agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"swe-pool {version('swe-pool')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command(add_help_option=False, context_settings=_PASSES_FLAGS_ON, rich_help_panel="Run")
def serve(context: typer.Context) -> None:
    """Run a pool, or a gateway to several."""
    from pool_server.server import main  # Only this command pays for the server's imports.

    raise typer.Exit(main(context.args, "swe-pool serve"))


app.command(rich_help_panel="Run")(demo)
app.command(rich_help_panel="Run")(shell)
app.command("eval", rich_help_panel="Work through a dataset")(Evaluate)
app.command(rich_help_panel="Work through a dataset")(Validate)
app.command(rich_help_panel="Work through a dataset")(Prefetch)
app.command(context_settings=_PASSES_FLAGS_ON, rich_help_panel="Work through a dataset")(mini)
task = typer.Typer(help="Make tasks from your own repository.", no_args_is_help=True)
task.command()(new)
task.command()(image)
app.add_typer(task, name="task", rich_help_panel="Work through a dataset")
for command in (status, leases, logs, export, close, drain):
    app.command(rich_help_panel="Operate")(command)
app.command(context_settings=_PASSES_FLAGS_ON, rich_help_panel="Operate")(doctor)


def main() -> None:
    try:
        app(prog_name="swe-pool")
    except (PoolError, TaskError) as error:
        sys.exit(f"swe-pool: error: {visible(str(error))}")
