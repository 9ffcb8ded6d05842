"""SWE-rebench's rows, whose `install_config` names the commands and one of swebench's parsers."""

from pool_protocol.task import Task
from pool_tasks import fields, scripts
from pool_tasks.row import TaskRow, nested

NAME = "swe-rebench"


def recognises(row: TaskRow) -> bool:
    return bool(nested(row.fields.get("install_config")))


def read(row: TaskRow) -> Task:
    config = nested(row.fields.get("install_config"))
    command, parser = fields.commands(config, "test_cmd"), fields.text(config, "log_parser")
    install = [*fields.commands(config, "eval_commands"), "cd /testbed"]
    install += fields.commands(config, "install")
    obstacle = "" if command and parser else "its install_config lacks test_cmd or log_parser"
    if not row.image:
        obstacle = "it has no docker_image, since its makers published no image for it"
    command = [*command[:-1], f"{''.join(command[-1:]).strip()} {scripts.test_files(row)}"]
    return scripts.scripted_task(
        row,
        image=row.swebench_image("swerebench"),
        obstacle=obstacle,
        before=(scripts.CONDA, scripts.evaluated(install), scripts.place_tests(row)),
        tests=scripts.evaluated(command),
        log_parser=parser,
        rule="swebench_2",
    )
