"""`swe-pool eval`."""

from contextlib import closing
from typing import Annotated

import typer

from pool_cli import options


def evaluate(
    tasks: options.Tasks,
    predictions: Annotated[
        str,
        typer.Option(metavar="FILE", help="The patches to grade, or 'gold' for the tasks' own."),
    ],
    out: options.Out,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only the predictions with this model_name_or_path."),
    ] = None,
    skip_unknown: Annotated[
        bool,
        typer.Option("--skip-unknown", help="Leave out predictions for tasks not in --tasks."),
    ] = False,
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
    """Grade a file of patches, and write the official report."""
    from eval_scripts.batch import RunOptions, run_batch
    from eval_scripts.evaluation import Evaluation
    from eval_scripts.jobs import GradingOptions
    from eval_scripts.predictions import GoldPatches, Patches, Predictions
    from eval_scripts.selection import Selection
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
    selection = Selection(ids or (), exclude or ())
    with TaskSet.open(tasks) as task_set:
        chosen = selection.choose(task_set)
        patches: Patches = GoldPatches(task_set)
        if predictions != "gold":
            patches = Predictions(predictions, task_set, selection, model, skip_unknown)
        with closing(patches):
            status = run_batch(Evaluation(task_set, chosen, patches, grading), out, running)
    raise typer.Exit(status)
