"""`swe-pool demo`."""

from typing import Annotated

import typer
from rich.console import Console


def demo(
    url: Annotated[
        str | None,
        typer.Option(
            help="A running pool on this machine's engine. Default: SWE_ENV_SERVER_URL, "
            "or else a pool of the demo's own.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Run whole episodes on a small task, print verdicts and timings, and clean up."""
    from eval_scripts.demo.run import run_demo
    from pool_server.runtime.choice import for_a_new_pool

    rootless = for_a_new_pool() == "rootless"
    raise typer.Exit(0 if run_demo(url, Console(highlight=False), rootless=rootless) else 1)
