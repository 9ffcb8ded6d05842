"""SWE-rebench V2's rows, whose parsers are in the makers' repository."""

from pool_protocol.task import Task
from pool_tasks import fields, scripts
from pool_tasks.makers import makers_files
from pool_tasks.row import TaskRow, nested

NAME = "swe-rebench-v2"
PARSERS = "lib/agent/log_parsers.py"
_MODULES = (PARSERS, "lib/agent/swe_constants.py")
_DRIVER = """\
import json, sys
from lib.agent import log_parsers

name = open("name").read()
parser = log_parsers.NAME_TO_PARSER.get(name) or getattr(log_parsers, name)
statuses = parser(open(sys.argv[1]).read() + open(sys.argv[2]).read())
with open(sys.argv[3], "w") as report:
    json.dump({"tests": [{"name": k, "status": v} for k, v in statuses.items()]}, report)
"""


def recognises(row: TaskRow) -> bool:
    config = nested(row.fields.get("install_config"))
    return bool(config) and (
        isinstance(config.get("test_cmd"), list) or "swerebenchv2" in row.image
    )


def read(row: TaskRow) -> Task:
    config = nested(row.fields.get("install_config"))
    commands, parser = fields.commands(config, "test_cmd"), fields.text(config, "log_parser")
    modules, obstacle = makers_files(row, "SWE-rebench/SWE-rebench-V2", *_MODULES)
    if not (commands and parser):
        obstacle = "its install_config lacks test_cmd or log_parser"
    script = scripts.quoted("\n".join(("set -e", *commands)))
    task = scripts.scripted_task(
        row,
        obstacle=obstacle,
        environment={
            "cwd": f"/{row.repo.partition('/')[2]}",
            "env": {"_JAVA_OPTIONS": "-Djava.net.preferIPv6Addresses=false"},
            # The makers grade without the edits that the image's build left.
            "prepare": "git reset --quiet --hard",
            "hide_future_first": True,
        },
        before=[scripts.place_tests(row)],
        tests=scripts.with_stderr_last(f"bash -c {script}"),
        parser_files=dict(zip(_MODULES, modules, strict=True), name=parser)
        | {"parser.py": _DRIVER},
        rule="exactly_passed",
    )
    return task.model_copy(update={"problem_statement": row.statement("interface")})
