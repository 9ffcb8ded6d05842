"""SWE-smith's rows. They are graded only where their user has added a script and a parser."""

from pool_protocol.task import Task
from pool_tasks.row import TaskRow

NAME = "swe-smith"


def recognises(row: TaskRow) -> bool:
    return "swesmith" in f"{row.repo} {row.image}".lower()


def read(row: TaskRow) -> Task:
    return row.task_if_converted("SWE-smith")
