"""Reads task rows, for workers, the batch commands and `serve --tasks`."""

from pool_protocol.errors import TaskError
from pool_protocol.task import Task
from pool_tasks.taskset import TaskSet

__all__ = ["Task", "TaskError", "TaskSet"]
