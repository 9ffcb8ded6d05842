"""`swe-pool mini`."""

import importlib
import importlib.util
from typing import Annotated

import typer

from eval_scripts.local_pool import pool_url
from pool_client import PoolError, SyncPool

_FAULTS_SHOWN = 10


def mini(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="The pool. Default: SWE_ENV_SERVER_URL, else its own."
        ),
    ] = None,
) -> None:
    """Run mini-swe-agent's SWE-bench batch runner on a pool.

    Every other option is that of `mini-extra swebench`, such as --subset, --split, -m, -w and -o.
    """
    from pool_client.mini.batch import on_pool

    if importlib.util.find_spec("minisweagent") is None:
        raise PoolError("this command needs mini-swe-agent: pip install 'swe-pool[mini]'")
    runner = importlib.import_module("minisweagent.run.benchmarks.swebench")
    command = typer.main.get_command(runner.app)
    # Parsed first, so that a misspelt option starts no pool.
    with command.make_context("swe-pool mini", list(context.args)) as parsed, pool_url(url) as pool:
        SyncPool(pool, patience=5).status()
        subset = parsed.params["subset"]
        with on_pool(runner, pool, runner.DATASET_MAPPING.get(subset, subset)) as faults:
            try:
                command.invoke(parsed)
            except (OSError, ValueError) as error:  # No such dataset, split or configuration.
                raise PoolError(f"mini-swe-agent could not run: {error}") from None
    if faults:
        shown = [f"  {name}: {why}" for name, why in sorted(faults.items())[:_FAULTS_SHOWN]]
        summary = (
            f"{len(faults)} of the instances could not run, and have no prediction. "
            "The same command tries them again."
        )
        raise PoolError("\n".join([summary, *shown]))
