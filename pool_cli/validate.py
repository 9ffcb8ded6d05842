"""`swe-pool validate`."""

from typing import Annotated

import typer

from pool_cli import options


def validate(
    tasks: options.Tasks,
    out: options.Out,
    repeats: Annotated[
        int,
        typer.Option(
            min=1, max=1000, metavar="N", help="Runs with the gold patch, and as many without it."
        ),
    ] = 3,
    ids: options.Ids = None,
    exclude: options.Exclude = None,
    timeout: options.Timeout = None,
    protect_tests: options.ProtectTests = None,
    cwd: options.Cwd = None,
    network: options.Network = None,
    memory: options.Memory = None,
    cpus: options.Cpus = None,
    url: options.Url = None,
    workers: options.Workers = None,
    retries: options.Retries = 2,
    patience: options.Patience = 60,
) -> None:
    """Find the tasks that are unfit to train on, and write the sound ones."""
    from eval_scripts.batch import RunOptions, run_batch
    from eval_scripts.jobs import GradingOptions
    from eval_scripts.selection import Selection
    from eval_scripts.validation import Validation
    from pool_tasks import TaskSet

    grading = GradingOptions(
        timeout=timeout,
        protect_tests=protect_tests,
        cwd=cwd,
        network=network,
        memory=memory,
        cpus=cpus,
    )
    running = RunOptions(url=url, workers=workers, retries=retries, patience=patience)
    with TaskSet.open(tasks) as task_set:
        chosen = Selection(ids or (), exclude or ()).choose(task_set)
        status = run_batch(Validation(task_set, chosen, repeats, grading), out, running)
    raise typer.Exit(status)
