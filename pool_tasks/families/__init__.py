"""The families of task rows. A new family is a file here, named in `_FAMILIES`."""

from typing import Any, Protocol

from pool_protocol.task import Task
from pool_tasks.families import r2e, swebench, swegym, swesmith
from pool_tasks.row import TaskRow


class Family(Protocol):
    NAME: str
    """What the names of its datasets contain. It counts for a row that no family recognises."""

    def recognises(self, row: TaskRow) -> bool: ...

    def read(self, row: TaskRow) -> Task: ...


# In this order, because "SWE-bench/SWE-smith" and "R2E-Gym/SWE-Bench-Lite" hold two names.
_FAMILIES: tuple[Family, ...] = (swesmith, r2e, swegym, swebench)


def read_task(value: Any, key: str | None = None, dataset: str = "") -> Task:
    """Raises ValueError for a bad row. `key` is its key in an object, `dataset` a Hub name."""
    row = TaskRow(value, key, dataset)
    source = row.source.lower().replace("_", "-")
    found = [family for family in _FAMILIES if family.recognises(row)]
    found += [family for family in _FAMILIES if family.NAME in source]
    return found[0].read(row) if found else row.task()
