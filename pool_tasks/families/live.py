"""SWE-bench-Live's rows. In MultiLang's, `log_parser` is Python source."""

import re
from typing import Any

from pool_protocol.task import Task
from pool_protocol.verifiers.script import UNBUILT_MARKER
from pool_tasks import fields, scripts
from pool_tasks.row import TaskRow

NAME = "swe-bench-live"
_MULTILANG_LIMIT = 150 * 60
_PRINTED = re.compile(r"\bcat((?: +[\w./*][\w./*-]*)+)(?= *(?:$|[;|&]| 2>))")
# A few repositories lie a level lower. Their commands still start in /testbed.
_TO_THE_REPOSITORY = 'for git in .git */.git; do [[ -e $git ]] && cd "./${git%.git}" && break; done'
_DRIVER = """\
import json, sys

exec(open("source").read(), names := {})
words = {"pass": "PASSED", "fail": "FAILED", "skip": "SKIPPED"}
tests = [
    {"name": name, "status": status}
    for name, said in (names["parser"](open(sys.argv[1]).read()) or {}).items()
    for word, status in words.items()
    if word in said.lower()
]
with open(sys.argv[3], "w") as report:
    json.dump({"tests": tests}, report)
"""


def recognises(row: TaskRow) -> bool:
    return row.has("test_cmds")


def read(row: TaskRow) -> Task:
    rebuild, run, show = (
        fields.commands(row.fields, f"{step}_cmds") for step in ("rebuild", "test", "print")
    )
    source = fields.text(row.fields, "log_parser") or fields.text(row.fields, "parser")
    is_pytest = source.strip().lower() == "pytest"
    obstacle = "" if run and source.strip() else "it lacks test_cmds or log_parser"
    if ".win." in row.image:
        obstacle = "its image is for Windows"
    options: dict[str, Any] = {"image": row.swebench_image("starryzhang"), "obstacle": obstacle}
    if is_pytest:
        options["log_parser"] = "parse_log_pytest"
    else:
        options["parser_files"] = {"parser.py": _DRIVER, "source": source}
    before = [f"({_TO_THE_REPOSITORY}\n{scripts.place_tests(row)}\n) || exit"]
    if is_pytest and not (rebuild or show):
        tests = scripts.evaluated(run)
        return scripts.scripted_task(row, before=before, tests=tests, rule="swebench_2", **options)
    # The makers type these into an interactive shell, and parse only what the last ones print.
    before += [
        "set +x; PS1='$ '; source ~/.bashrc",
        # Else a report that the patch planted would be printed with the tests' own.
        *(f"rm -f -- {reports}" for step in show for reports in _PRINTED.findall(step)),
        *(f"{scripts.evaluated([step])} || echo '{UNBUILT_MARKER}'" for step in rebuild),
        scripts.evaluated(run if show else ()),
    ]
    tests = scripts.evaluated(show or run)
    return scripts.scripted_task(
        row, before=before, tests=tests, rule="live", timeout=_MULTILANG_LIMIT, **options
    )
