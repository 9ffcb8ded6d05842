"""Reads task rows, for workers, the batch commands and `serve --tasks`."""

from pool_tasks.task import Task, TaskError
from pool_tasks.taskset import TaskSet

__all__ = ["Task", "TaskError", "TaskSet"]
