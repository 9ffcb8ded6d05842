"""SWE-bench Pro's rows, whose scripts and parsers are in the makers' repository."""

import re
import shlex
from contextlib import suppress
from typing import Any

from pool_protocol.task import Task
from pool_protocol.verifiers.script import patched_paths
from pool_tasks import fields, scripts
from pool_tasks.makers import makers_files
from pool_tasks.row import TaskRow

NAME = "swe-bench-pro"
_RUN_SCRIPT = "/tmp/run_script.sh"
# Some copies of the dataset hold the files in these columns.
_FILES = {
    "run_script": "run_scripts/{}/run_script.sh",
    "parser_script": "run_scripts/{}/parser.py",
    "base_dockerfile": "dockerfiles/base_dockerfile/{}/Dockerfile",
    "instance_dockerfile": "dockerfiles/instance_dockerfile/{}/Dockerfile",
}


def recognises(row: TaskRow) -> bool:
    return row.has("before_repo_set_cmd")


def read(row: TaskRow) -> Task:
    texts, obstacle = [fields.text(row.fields, column) for column in _FILES], ""
    if not all(texts[:2]):
        paths = (path.format(row.instance_id) for path in _FILES.values())
        texts, obstacle = makers_files(row, "scaleapi/SWE-bench_Pro-os", *paths)
    run_script, parser, *dockerfiles = texts
    fix, hidden = _checkout(row)
    if not hidden:
        obstacle = "its before_repo_set_cmd does not end in `git checkout COMMIT -- FILES`"
    if not (row.image or row.word("dockerhub_tag")):
        obstacle = "it has no dockerhub_tag"

    reset = f"git reset --quiet --hard {shlex.quote(row.word('base_commit') or 'HEAD')}"
    environment: dict[str, Any] = {"cwd": "/app", "prepare": reset, "hide_future_first": True}
    verifier: dict[str, Any] = {"parser_files": {"parser.py": parser}, "rule": "all_passed"}
    if patched_paths([scripts.test_patch(row)]) != set(hidden):
        # test_patch lacks a file, so take them from the fix commit before that is removed.
        diff = f"git --literal-pathspecs diff --binary HEAD {shlex.join([fix, '--', *hidden])}"
        aside = f"{reset} && {diff} >{scripts.TESTS}"
        environment |= {"prepare_grading": aside, "hide_future_first": False}
        verifier["files"] = {}

    variables = re.findall(r"^\s*ENV (.*)", "\n".join(dockerfiles), re.MULTILINE)
    chosen = ",".join(fields.test_names(row.fields, "selected_test_files_to_run") or ())
    command = shlex.join(["bash", _RUN_SCRIPT, *filter(None, [chosen])])
    task = scripts.scripted_task(
        row,
        image=f"jefzda/sweap-images:{row.word('dockerhub_tag') or 'latest'}",
        obstacle=obstacle,
        environment=environment,
        before=(
            scripts.evaluated(f"export {line}" for line in variables),
            scripts.place_tests(row, hidden),
            # Not `bash -c`, since some scripts run `pkill -f` with words from their own text.
            f"set +x; printf %s {scripts.quoted(run_script)} >{_RUN_SCRIPT}",
        ),
        tests=scripts.with_stderr_last(command),
        **verifier,
    )
    return task.model_copy(update={"problem_statement": row.statement("requirements", "interface")})


def _checkout(row: TaskRow) -> tuple[str, list[str]]:
    """The fix commit, and the test files that are taken from it."""
    with suppress(ValueError):
        match shlex.split(row.word("before_repo_set_cmd").rpartition("\n")[2]):
            case ["git", "checkout", commit, "--", *paths]:
                return commit, paths
    return "", []
