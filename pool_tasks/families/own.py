"""Our own rows: a test command in place of a script, and the options that any row may have."""

import json
from typing import Any

from pydantic import ValidationError

from pool_protocol.fields import complaints
from pool_protocol.task import ContainerOptions, Task
from pool_protocol.verifiers.script import END_MARKER, START_MARKER
from pool_tasks import fields, scripts
from pool_tasks.row import TaskRow, nested

NAME = "swe-pool-tasks"
_FLAT = {"environment": tuple(ContainerOptions.model_fields), "verifier": ("timeout",)}


def recognises(row: TaskRow) -> bool:
    return bool(row.word("test_command")) and not row.word("eval_script")


def read(row: TaskRow) -> Task:
    if not recognises(row):
        return row.task()
    # The tests go over what the container has checked out, whatever its history.
    row.fields = row.fields | {"base_commit": None}
    row.fields["eval_script"] = _script(row)
    task = row.task()
    # The command runs as it would for the agent.
    like_the_agent: dict[str, Any] = {"as_root": False, "login": True}
    like_the_agent["files"] = {scripts.TESTS: scripts.test_patch(row)}
    if task.lists_tests:
        # These would choose a parser, and a fork need not be tested as SWE-bench tests its origin.
        like_the_agent |= {"repo": "", "instance_id": ""}
    return task.model_copy(update={"verifier": task.verifier.model_copy(update=like_the_agent)})


def with_options(row: TaskRow, task: Task) -> Task:
    """Lays the row's options over its family's task. Objects named as in a Task say the rest."""
    for part, names in _FLAT.items():
        given = {name: row.fields[name] for name in names if row.fields.get(name, "") != ""}
        given = _present(row.fields.get(part)) | _present(given)
        if not given:
            continue
        if env := _present(given.get("env")):
            given["env"] = (task.environment.env or {}) | env
        if isinstance(script := given.get("prepare"), str):
            # The family's own comes first: it may put the bug in place, or hide the tests.
            for name in ("prepare", "prepare_grading"):
                if first := getattr(task.environment, name):
                    then = given.get(name, script)
                    given[name] = f"(\n{first}\n)\n(($? == 0)) || exit 1\n{then}"
        for name in ("memory", "disk"):
            if isinstance(size := given.get(name), float) and size.is_integer():
                given[name] = int(size)  # pandas makes floats of a column with gaps.
        whole = task.model_dump(mode="json")
        try:
            task = Task.model_validate_json(json.dumps(whole | {part: whole[part] | given}))
        except ValidationError as invalid:
            raise ValueError(complaints(invalid).replace(f"{part}.", "")) from None
        except TypeError as error:
            raise ValueError(f"an option cannot be read: {error}") from None
    return task


def _present(value: Any) -> dict[str, Any]:
    """A table gives each row the keys of all, and null for those that it lacks."""
    return {name: each for name, each in nested(value).items() if not fields.is_absent(each)}


def _script(row: TaskRow) -> str:
    place = f'(cd "$(git rev-parse --show-toplevel)" || exit\n{scripts.place_tests(row)}\n) || exit'
    # Traced, a script that the command sources would fill the log.
    tests = f"( set +uxo pipefail\n{row.word('test_command')}\n)"
    lines = (f": '{START_MARKER}'", tests, f": '{END_MARKER}'\n")
    return "\n".join((place, *lines) if row.word("test_patch") else lines)
