"""Task sets, as a worker reads them."""

from pool_tasks import Task, TaskError, TaskSet

__all__ = ["Task", "TaskError", "TaskSet"]
