"""`swe-pool prefetch`."""

from typing import Annotated

import typer

from pool_cli import options


def prefetch(
    tasks: options.Tasks,
    disk_budget: Annotated[
        int | None,
        typer.Option(
            parser=options.size,
            metavar="SIZE",
            help="The most disk to fill, such as 200g. A pool at --url has its own budget.",
        ),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many images are pulled at once.")
    ] = 2,
    ids: options.Ids = None,
    exclude: options.Exclude = None,
    url: options.Url = None,
    patience: options.Patience = 60,
) -> None:
    """Pull the images of a dataset, as far as the disk budget allows."""
    import asyncio

    from eval_scripts.batch import check_address
    from eval_scripts.local_pool import configured_url, pool_url
    from eval_scripts.prefetching import own_pool_flags, prefetch_images
    from eval_scripts.selection import Selection
    from pool_client import Pool
    from pool_tasks import TaskSet

    if disk_budget is not None and configured_url(url):
        raise typer.BadParameter(
            "a running pool keeps to its own budget: give it to `swe-pool serve`",
            param_hint="--disk-budget",
        )
    with TaskSet.open(tasks) as task_set:
        chosen = Selection(ids or (), exclude or ()).choose(task_set)
        images = list(dict.fromkeys(task_set[name].image for name in chosen))
    with pool_url(url, own_pool_flags(disk_budget)) as found:
        pool = Pool(found, patience=patience)
        asyncio.run(check_address(pool))
        outcome = asyncio.run(prefetch_images(pool, images, workers))
    typer.echo(f"{len(outcome.present)} of {len(images)} images are ready.")
    if outcome.failed:
        typer.echo(f"{len(outcome.failed)} could not be pulled.", err=True)
    if outcome.over_budget:
        typer.echo(
            f"{len(outcome.over_budget)} do not fit the disk budget. The pool pulls each when a "
            "task needs it; to hold them all, raise --disk-budget.",
            err=True,
        )
    raise typer.Exit(0 if len(outcome.present) == len(images) else 1)
