"""R2E-Gym's rows. They are graded only where their user has added a script and a parser."""

from pool_protocol.task import Task
from pool_tasks.row import TaskRow

NAME = "r2e"


def recognises(row: TaskRow) -> bool:
    return any(map(row.has, ("expected_output_json", "parsed_commit_content", "parsed_commit")))


def read(row: TaskRow) -> Task:
    return row.task_if_converted("R2E-Gym")
