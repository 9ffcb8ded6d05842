"""`swe-pool shell`."""

import asyncio
import contextlib
import os
import sys
from typing import Annotated, Any

import typer

from eval_scripts.local_pool import configured_url, pool_url
from pool_cli.terminal import visible
from pool_client import (
    IMAGES_FOLDER,
    BadRequest,
    Box,
    ImageNotFound,
    Pool,
    PoolError,
    RegistryUnavailable,
)
from pool_protocol.fields import MAX_SECONDS
from pool_tasks import TaskError, TaskSet

_PATIENCE = 10
_TTL = 120
"""If this program is killed, its container goes after this many seconds."""


def shell(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's id, or an image.")],
    tasks: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE", help="Where to find the task.", show_default="the pool's --tasks"
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who to be.", show_default="the agent's")
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as none or public.", show_default="the agent's"),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The pool to use.",
            show_default="SWE_ENV_SERVER_URL, else a pool of its own",
        ),
    ] = None,
) -> None:
    """Open a terminal in a new container of a task, as its agent would find it.

    The container is removed when you leave. With a pipe as input, it runs that as a script.
    """
    # A task's time_limit is for agents.
    options: dict[str, Any] = {"network": network, "ttl": _TTL, "time_limit": MAX_SECONDS}
    if tasks:
        with TaskSet.open(*tasks) as known:
            if task not in known:
                raise TaskError(f"{known.name} has no task {task}. Its first is {known.ids[0]}")
            options["task"] = known[task]
    _say(f"Starting {task}" + ("" if configured_url(url) else " on a pool of its own"))
    with pool_url(url) as address:
        status = asyncio.run(_visit(Pool(address, patience=_PATIENCE), task, user, options))
    raise typer.Exit(status)


async def _visit(pool: Pool, name: str, user: str | None, options: dict[str, Any]) -> int:
    from pool_cli.console import attach, until_hung_up  # Windows has no termios.

    async with until_hung_up(), contextlib.AsyncExitStack() as held:
        box = await _lease(held, pool, name, options)
        if not sys.stdin.isatty():
            return await attach(await box.start("bash -s", user=user))
        _say(f"Lease {box.lease_id}. Leave with `exit` or Ctrl-D, which removes the container")
        columns, rows = os.get_terminal_size(sys.stdin.fileno())
        size = {"columns": columns or 80, "rows": rows or 24}
        return await attach(await box.start("exec bash -i", tty=True, user=user, **size))
    return 1  # It was hung up on.


async def _lease(
    held: contextlib.AsyncExitStack, pool: Pool, name: str, options: dict[str, Any]
) -> Box:
    try:
        return await held.enter_async_context(pool.lease(instance_id=name, **options))
    except BadRequest as error:
        if "unknown task" not in str(error):
            raise
    try:
        return await held.enter_async_context(pool.lease(name, cwd=IMAGES_FOLDER, **options))
    except (ImageNotFound, RegistryUnavailable, BadRequest) as error:
        raise PoolError(
            f"the pool has no task {name}: name its file with --tasks. As an image: {error}"
        ) from None


def _say(text: str) -> None:
    if sys.stderr.isatty():
        typer.secho(f"{visible(text)}.", err=True, dim=True)
