"""`swe-pool eval`, `validate` and `prefetch`.

Each is a dataclass, so that they can share options by inheritance. Typer makes a flag of each
field, and runs a command by constructing it. What only these commands need is imported late.
"""

import asyncio
import math
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from eval_scripts.jobs import GradingOptions
from eval_scripts.local_pool import configured_url, pool_url
from eval_scripts.pass_rates import Band
from eval_scripts.selection import Selection
from pool_client import Pool
from pool_protocol.fields import parse_size
from pool_tasks import TaskSet

T = TypeVar("T")
_choosing = partial(typer.Option, metavar="ID", rich_help_panel="Choosing tasks")
_running = partial(typer.Option, rich_help_panel="Running")
_grading = partial(
    typer.Option,
    show_default="the pool's",
    rich_help_panel="Grading (a change grades everything again)",
)


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("must be a finite number")
    return value


def _size(text: str) -> int:
    try:
        return int(parse_size(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _band(text: str) -> Band:
    with suppress(ValueError):
        low, high = text.split(":")
        band = Band(float(low or 0), float(high or 1))
        if 0 <= band.low <= band.high <= 1:
            return band
    raise typer.BadParameter("must be a range within 0:1, as 0.1:0.9", param_hint="--pass-rate")


@dataclass(kw_only=True)
class _DatasetCommand:
    tasks: Annotated[
        list[str],
        typer.Option(
            metavar="SOURCE",
            help="A JSON lines, JSON or Parquet file, a folder, or a Hugging Face name. "
            "Choose a split as NAME:SPLIT. Repeat it for several.",
        ),
    ]
    ids: Annotated[
        list[str] | None,
        _choosing(
            "--id",
            help="Only these tasks: ids or globs such as 'django__*'. Repeat it, or use commas.",
        ),
    ] = None
    exclude: Annotated[list[str] | None, _choosing(help="Not these tasks, given as --id is.")] = (
        None
    )
    url: Annotated[
        str | None,
        _running(
            "--url",
            metavar="URL",
            help="The pool to use.",
            show_default="SWE_ENV_SERVER_URL, else a pool of its own",
        ),
    ] = None
    patience: Annotated[
        float,
        _running(
            min=0,
            metavar="SECONDS",
            callback=_finite,
            help="How long to keep retrying while the pool, its engine or a registry is down.",
        ),
    ] = 60

    @property
    def selection(self) -> Selection:
        return Selection(self.ids or (), self.exclude or ())


@dataclass(kw_only=True)
class _GradingCommand(_DatasetCommand):
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for results. A rerun resumes from it.")
    ]
    timeout: Annotated[
        float | None,
        _grading(
            min=0.1,
            max=7 * 24 * 3600,
            metavar="SECONDS",
            callback=_finite,
            help="The limit on each eval script.",
            show_default="the task's, else 1800",
        ),
    ] = None
    protect_tests: Annotated[
        bool | None, _grading(help="Leave out a patch's changes to tests and their configuration.")
    ] = None
    confirm: Annotated[
        bool | None, _grading(help="Run a patch that passed once more, to catch a forgery.")
    ] = None
    official: Annotated[
        bool | None,
        _grading(
            "--official",
            show_default=False,
            help="Turn the guards off, for the official harness's verdicts and report.",
        ),
    ] = None
    cwd: Annotated[
        str | None,
        _grading(
            metavar="PATH", help="Where the repository is in the image.", show_default="/testbed"
        ),
    ] = None
    network: Annotated[
        str | None,
        _grading(
            metavar="NAME",
            help="The network of each evaluation, or none.",
            show_default="the pool's --eval-network",
        ),
    ] = None
    memory: Annotated[
        int | None,
        _grading(parser=_size, metavar="SIZE", help="The memory of each evaluation, such as 8g."),
    ] = None
    cpus: Annotated[
        float | None,
        _grading(min=0.01, metavar="N", callback=_finite, help="The cores of each evaluation."),
    ] = None
    disk: Annotated[
        int | None,
        _grading(parser=_size, metavar="SIZE", help="What each evaluation may write, such as 20g."),
    ] = None
    workers: Annotated[
        int | None,
        _running(
            min=1,
            max=1024,
            metavar="N",
            help="How many evaluations run at once.",
            show_default="one a core, or half of a given pool's slots",
        ),
    ] = None
    retries: Annotated[
        int,
        _running(
            min=0, metavar="N", help="How often to run an evaluation again that the pool lost."
        ),
    ] = 2
    replace: Annotated[
        bool,
        _running("--replace", help="Write over the reports of another model, or of more tasks."),
    ] = False

    run: Annotated[
        str | None,
        _running(
            metavar="NAME",
            help="The run's name on the pool's page.",
            show_default="the command and the name of --out",
        ),
    ] = None

    skip_refused: Annotated[
        bool,
        typer.Option(
            "--skip-refused",
            help="Name and leave out the tasks that cannot be graded.",
            rich_help_panel="Choosing tasks",
        ),
    ] = False

    def choose(self, tasks: TaskSet) -> list[str]:
        chosen = []
        for name in self.selection.choose(tasks):
            if self.skip_refused and (refusal := tasks[name].refusal):
                typer.echo(f"Left out: {refusal}", err=True)
            else:
                chosen.append(name)
        return chosen

    def options(self, group: type[T]) -> T:
        """The dataclass `group`, with each field taken from the flag of its name."""
        return group(**{name: getattr(self, name) for name in signature(group).parameters})


@dataclass(kw_only=True)
class Evaluate(_GradingCommand):
    """Grade a file of patches, and write the official report."""

    predictions: Annotated[
        list[str],
        typer.Option(
            metavar="FILE",
            help="The patches to grade, or 'gold' for the tasks' own. Several patches for a task, "
            "in one file or in repeats of this option, are its samples.",
        ),
    ]
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Only the predictions whose model_name_or_path is this name or glob.",
        ),
    ] = None
    pass_rate: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH",
            help="Write the tasks whose pass rate is in this range, such as 0.1:0.9, to "
            "chosen.jsonl in --out.",
        ),
    ] = None
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Leave out predictions for tasks not in --tasks.")
    ] = False

    def __post_init__(self) -> None:
        from eval_scripts.batch import RunOptions, run_batch
        from eval_scripts.evaluation import Evaluation
        from eval_scripts.predictions import GoldPatches, Patches, Predictions

        band = None if self.pass_rate is None else _band(self.pass_rate)
        with TaskSet.open(*self.tasks) as tasks:
            chosen = self.choose(tasks)
            patches: Patches = GoldPatches(tasks)
            if self.predictions != ["gold"]:
                patches = Predictions(
                    self.predictions, tasks, self.selection, self.model, self.skip_unknown
                )
            with closing(patches):
                batch = Evaluation(tasks, chosen, patches, self.options(GradingOptions), band)
                raise typer.Exit(run_batch(batch, self.out, self.options(RunOptions)))


@dataclass(kw_only=True)
class Validate(_GradingCommand):
    """Find the tasks that are unfit to train on, and write the sound ones."""

    repeats: Annotated[
        int,
        typer.Option(
            min=1, max=1000, metavar="N", help="Runs with the gold patch, and as many without it."
        ),
    ] = 3

    def __post_init__(self) -> None:
        from eval_scripts.batch import RunOptions, run_batch
        from eval_scripts.validation import Validation

        with TaskSet.open(*self.tasks) as tasks:
            chosen = self.choose(tasks)
            batch = Validation(tasks, chosen, self.repeats, self.options(GradingOptions))
            raise typer.Exit(run_batch(batch, self.out, self.options(RunOptions)))


@dataclass(kw_only=True)
class Prefetch(_DatasetCommand):
    """Pull or build the images of a dataset, as far as the disk budget allows."""

    disk_budget: Annotated[
        int | None,
        typer.Option(
            parser=_size,
            metavar="SIZE",
            help="The most disk to fill, such as 200g. A pool at --url has its own budget.",
        ),
    ] = None
    workers: Annotated[
        int, typer.Option(min=1, max=64, metavar="N", help="How many images are pulled at once.")
    ] = 2

    def __post_init__(self) -> None:
        from eval_scripts.batch import check_address
        from eval_scripts.prefetching import own_pool_flags, prefetch_images, prefetch_parser_image

        if self.disk_budget is not None and configured_url(self.url):
            raise typer.BadParameter(
                "a running pool keeps to its own budget: give it to `swe-pool serve`",
                param_hint="--disk-budget",
            )
        with TaskSet.open(*self.tasks) as tasks:
            images = {tasks[name].image: name for name in self.selection.choose(tasks)}
            with pool_url(self.url, own_pool_flags(self.disk_budget)) as url:
                pool = Pool(url, patience=self.patience)
                asyncio.run(check_address(pool))
                outcome = asyncio.run(
                    prefetch_images(pool, list(images), self.workers, lambda of: tasks[images[of]])
                )
                ready = (tasks[images[image]] for image in outcome.present)
                parsed = next((task for task in ready if task.verifier.own_parser), None)
                no_parsers = asyncio.run(prefetch_parser_image(pool, parsed)) if parsed else ""
        typer.echo(f"{len(outcome.present)} of {len(images)} images are ready.")
        if no_parsers:
            typer.echo(f"The pool's --parser-image could not be pulled: {no_parsers}", err=True)
        if outcome.failed:
            typer.echo(f"{len(outcome.failed)} could not be pulled or built.", err=True)
        if outcome.over_budget:
            typer.echo(
                f"{len(outcome.over_budget)} do not fit the disk budget. The pool pulls each when "
                "a task needs it; to hold them all, raise --disk-budget.",
                err=True,
            )
        raise typer.Exit(0 if len(outcome.present) == len(images) and not no_parsers else 1)
