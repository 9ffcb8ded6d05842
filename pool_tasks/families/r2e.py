"""R2E-Gym's rows. Each has an image at the commit before its fix, which holds its tests too."""

import re
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pool_protocol.task import Environment, Task
from pool_protocol.verifiers.expected_results import TEST_FILE, ExpectedResults
from pool_tasks import fields
from pool_tasks.row import TaskRow

NAME = "r2e"
_STATUSES = TypeAdapter(dict[str, str])
_JSON: TypeAdapter[Any] = TypeAdapter(Any)
_SIGNS = {"context": " ", "added": "+", "deleted": "-", "note": "\\ "}

_PATH = "/root/.venv/bin:/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:"
_PATH += "/usr/sbin:/usr/bin:/sbin:/bin"
_BOTH = """\
set -e
ln -sfn /testbed/.venv /root/.venv
mkdir -p .git/info && printf '\\n/.venv\\n' >>.git/info/exclude
rm -rf r2e_tests expected_test_output.json
"""
_FOR_THE_AGENT = _BOTH + "rm -rf run_tests.sh /r2e_tests\n"
_FOR_GRADING = _BOTH + "mv run_tests.sh /r2e_tests /root\n"
# A pass is confirmed only where the script names a runner that can be watched.
_EVALUATE = """\
rm -rf r2e_tests && ln -s /root/r2e_tests r2e_tests || exit
: the next line runs pytest or unittest
bash /root/run_tests.sh
"""


def recognises(row: TaskRow) -> bool:
    return any(map(row.has, ("expected_output_json", "parsed_commit_content", "parsed_commit")))


def read(row: TaskRow) -> Task:
    if row.word("eval_script") and row.word("log_parser"):  # Its user has converted it.
        return row.task()
    if not row.word("expected_output_json"):
        return row.task(obstacle="it is a row of R2E-Gym with no expected_output_json")
    task = row.task()
    try:
        expected = _STATUSES.validate_json(row.word("expected_output_json"))
    except ValidationError:
        raise ValueError("expected_output_json must be a JSON object of statuses") from None
    issue = re.search(r"\[ISSUE\](.*)\[/ISSUE\]", task.problem_statement, re.DOTALL)
    return Task(
        instance_id=task.instance_id,
        problem_statement=issue[1].strip() if issue else task.problem_statement,
        repo=task.repo or row.word("repo_name")[:256],
        patch=_gold(fields.text(row.fields, "parsed_commit_content")),
        environment=Environment(
            image=task.image,
            env={"PATH": _PATH},
            prepare=_FOR_THE_AGENT,
            prepare_grading=_FOR_GRADING,
            hide_future=True,
            hide_future_first=True,
        ),
        verifier=ExpectedResults(
            expected=expected, eval_script=_EVALUATE, timeout=300, login=False
        ),
    )


def _gold(commit: str) -> str:
    """The commit's changes to text files that are not tests."""
    try:
        return "".join(map(_diff, _JSON.validate_json(commit)["file_diffs"])) if commit else ""
    except (ValidationError, LookupError, TypeError, AttributeError):
        raise ValueError("parsed_commit_content must be JSON with R2E-Gym's file_diffs") from None


def _diff(file: dict[str, Any]) -> str:
    path, mode = file["header"]["file"]["path"], file["header"].get("misc_line") or ""
    if TEST_FILE.search(path) or not file.get("hunks"):
        return ""
    lines = [f"diff --git a/{path} b/{path}", *([mode] if " file mode " in mode else [])]
    lines += [f"--- {file['minus_file']['path']}", f"+++ {file['plus_file']['path']}"]
    for hunk in file["hunks"]:
        old, new = (_range(hunk["descriptor"][side]) for side in ("old_range", "new_range"))
        lines.append(f"@@ -{old} +{new} @@")
        lines += (
            _SIGNS[each["type"]] + each["content"] for each in hunk["line_group"]["all_lines"]
        )
    return "\n".join(lines) + "\n"


def _range(lines: dict[str, Any]) -> str:
    return f"{lines['start']},{1 if lines.get('length') is None else lines['length']}"
