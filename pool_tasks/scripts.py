"""Makes the task of a row that names its test commands, and has no script."""

import copy
import re
import shlex
from collections.abc import Iterable
from typing import Any

from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import TestLists
from pool_protocol.verifiers.script import END_MARKER, START_MARKER, STDERR_MARKER, patched_paths
from pool_tasks import fields
from pool_tasks.row import TaskRow

TESTS = "/tmp/swe-pool-tests.diff"
CONDA = "source /opt/miniconda3/bin/activate; conda activate testbed"
_DATA = tuple(".json .png csv .txt .md .jpg .jpeg .pkl .yml .yaml .toml".split())
_BINARY_STUB = re.compile(r"^Binary files .* differ$", re.MULTILINE)


def evaluated(commands: Iterable[str]) -> str:
    """One shell command. Whatever the row's commands hold, they cannot swallow the next line."""
    return "eval " + quoted("\n".join(commands))


def quoted(script: str) -> str:
    """On lines of its own, where the guards can read which programs it calls."""
    return shlex.quote(f"\n{script}\n")


def quoted_path(path: str) -> str:
    if path.isprintable():
        return shlex.quote(path)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in path.encode(errors="surrogateescape")) + "'"


def with_stderr_last(command: str) -> str:
    return (
        f"errors=$(mktemp); {command} 2>$errors; status=$?\n"
        f"echo '{STDERR_MARKER}'; cat $errors; (exit $status)"
    )


def test_patch(row: TaskRow) -> str:
    return without_stubs(fields.text(row.fields, "test_patch"))


def without_stubs(patch: str) -> str:
    """Less the binary files that it names without their content, which git would refuse."""
    files = re.split(r"^(?=diff --git )", patch, flags=re.MULTILINE)
    return "".join(text for text in files if not _BINARY_STUB.search(text))


def test_files(row: TaskRow) -> str:
    """The test patch's files as a test command's arguments, in order and less its data."""
    headers = re.findall(r'^diff --git .* ("?b/.*)', test_patch(row), re.MULTILINE)
    paths = (path for header in headers for path in patched_paths([f"+++ {header}"]))
    return " ".join(quoted_path(path) for path in paths if not path.endswith(_DATA))


def place_tests(row: TaskRow, paths: Iterable[str] = ()) -> str:
    """Undoes what the patch did at the hidden tests' paths, and applies the diff in `TESTS`.

    The script ends if that fails, since the old tests may pass without a fix.
    """
    names = " ".join(map(quoted_path, sorted(paths or patched_paths([test_patch(row)]))))
    base, git = shlex.quote(row.word("base_commit") or "HEAD"), "git --literal-pathspecs"
    return (
        f"rm -f -- {names}\n"
        f"{git} ls-tree -z --name-only {base} -- {names} | xargs -0r {git} checkout {base} --\n"
        f"git apply --whitespace=nowarn {TESTS} ||\n"
        f"    git apply --whitespace=nowarn --recount --ignore-space-change {TESTS} || exit"
    )


def scripted_task(
    row: TaskRow,
    *,
    before: Iterable[str],
    tests: str,
    image: str = "",
    obstacle: str = "",
    environment: dict[str, Any] | None = None,
    **verifier: Any,
) -> Task:
    """The script runs `before`, and then `tests`, whose output is parsed. A row's own script wins.

    `environment` and `verifier` are fields of those models.
    """
    if row.word("eval_script"):
        own = row.task(image=image)
        cwd = {"cwd": (environment or {}).get("cwd")}
        return own.model_copy(update={"environment": own.environment.model_copy(update=cwd)})
    script = (
        *("set +u +o pipefail", 'git config --global --add safe.directory "$PWD"', *before),
        *("set +x", f"echo '{START_MARKER}'", tests, f"echo '{END_MARKER}'\n"),
    )
    if not (obstacle or row.word("test_patch")):
        obstacle = "it has no test_patch"
    row = copy.copy(row)
    row.fields = row.fields | {"eval_script": "\n".join(script), "log_parser": None}
    task = row.task(image=image, obstacle=obstacle)
    lists = dict(task.verifier) | {"kind": "tests", "files": {TESTS: test_patch(row)}} | verifier
    # No script here needs later commits, so the patch's code is denied them as the agent is.
    place = dict(task.environment) | {"hide_future": True} | (environment or {})
    return task.model_copy(
        update={
            "verifier": TestLists.model_validate(lists),
            "environment": Environment.model_validate(place),
        }
    )
