"""`swe-pool task image` and `swe-pool task new`."""

import asyncio
import posixpath
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from eval_scripts.local_pool import pool_url
from pool_client import Pool
from pool_protocol.fields import DEFAULT_CWD
from pool_protocol.verifiers import TestLists
from pool_tasks import TaskError
from pool_tasks.families import read_task


def _option(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **more)


def image(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The image's name. Rootless, it is NAME.tar here.")
    ],
) -> None:
    """Make a small image of this machine's bash and git, and print the name to lease it by."""
    from eval_scripts.demo.archive import save_host_tools
    from eval_scripts.demo.image import import_host_tools
    from eval_scripts.local_pool import configured_url, runtime_of
    from pool_server.runtime.choice import for_a_new_pool

    if not re.fullmatch(r"[a-z0-9]+(?:[._-][a-z0-9]+)*", name):
        raise typer.BadParameter("use lower-case letters, digits and hyphens", param_hint="NAME")
    runtime = runtime_of(url) if (url := configured_url()) else for_a_new_pool()
    if runtime == "docker":
        print(import_host_tools(name))
    elif runtime == "rootless":
        try:
            print(save_host_tools(Path(f"{name}.tar")))
        except OSError as error:
            raise TaskError(f"cannot write {name}.tar: {error.strerror}") from None
    else:
        raise TaskError(f"a pool on {runtime} needs an image from a registry")


def new(
    repo: Annotated[Path, _option("PATH", "The git repository. It is only read.")],
    commit: Annotated[
        list[str], _option("FIX", "A commit, or a range such as v1.0..main. May be repeated.")
    ],
    image: Annotated[str, _option("NAME", "An image with git and all that the tests need.")],
    test_command: Annotated[str, _option("CMD", "Runs the tests and names each: 'pytest -rA'.")],
    out: Annotated[Path, _option("FILE", "The JSON lines file to add rows to.")],
    name: Annotated[
        str | None, _option("TEXT", "Begins each id.", show_default="the repository's folder")
    ] = None,
    cwd: Annotated[str, _option("PATH", "Where the code goes in the container.")] = DEFAULT_CWD,
    setup: Annotated[str | None, _option("SCRIPT", "Run once on the image, for all tasks.")] = None,
    log_parser: Annotated[
        str | None, _option("NAME", "One of swebench's parsers.", show_default="pytest's")
    ] = None,
    timeout: Annotated[
        float | None, _option("SECONDS", "The limit on each test run.", show_default="1800")
    ] = None,
    repeats: Annotated[
        int, _option("N", "Runs with the fix, and as many without it.", min=1, max=1000)
    ] = 3,
    workers: Annotated[int, _option("N", "Commits that are tried at once.", min=1, max=256)] = 2,
    url: Annotated[
        str | None,
        _option("ADDRESS", "The pool.", show_default="SWE_ENV_SERVER_URL, else a pool of its own"),
    ] = None,
) -> None:
    """Make tasks from commits that fix something and test it."""
    from eval_scripts.authoring import Author, task_file
    from eval_scripts.batch import INTERRUPTED, check_address
    from eval_scripts.commits import Repository
    from eval_scripts.progress import tally
    from pool_server.grading.integrity import looks_like_a_test, suspect_paths
    from pool_server.grading.script_calls import ScriptCalls

    def find_tests(paths: list[str]) -> set[str]:
        """Whatever protect_tests would leave out of a patch cannot be part of the fix."""
        tests = set(filter(looks_like_a_test, paths))
        return set(suspect_paths(paths, tests, ScriptCalls(test_command, cwd, cwd)))

    cwd, repository = posixpath.join("/", cwd), Repository(repo)
    commits = repository.commits(commit)
    given = {"repo": name or repository.name, "image": image, "cwd": cwd, "setup": setup}
    given |= {"test_command": test_command, "log_parser": log_parser}
    shared = {
        key: value for key, value in {**given, "timeout": timeout}.items() if value is not None
    }
    try:
        if read_task({"instance_id": shared["repo"], **shared}).refusal:
            raise ValueError("--test-command is empty")
        if not find_spec("swebench"):
            raise ValueError("reading test logs needs `pip install 'swe-pool[swebench]'`")
        TestLists(log_parser=log_parser).check_parser()
    except ValueError as error:
        raise TaskError(str(error)) from None

    async def run(pool: Pool) -> None:
        await check_address(pool)
        await author.run(pool, commits, workers)

    with task_file(out) as file:
        author = Author(repository, find_tests, shared, repeats, file)
        try:
            flags = ["--warm-per-image", "0", "--max-containers-per-node", str(3 * workers)]
            with pool_url(url, flags) as address:
                asyncio.run(run(Pool(address)))
        except KeyboardInterrupt:
            typer.echo("Interrupted. Run the same command again to go on.", err=True)
            raise typer.Exit(INTERRUPTED) from None
        finally:
            if author.counts:
                held = len(file.ids) + author.counts["added"]
                typer.echo(f"{tally(author.counts)}. Tasks in {out}: {held}.")
    raise typer.Exit(0 if author.counts["added"] or author.counts["kept"] else 1)
