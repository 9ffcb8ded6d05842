"""The families of task rows. A new family is a file here, named in `_FAMILIES`."""

import os.path
from typing import Any, Protocol

from pool_protocol.task import Task
from pool_tasks.families import (
    harbor,
    live,
    own,
    pro,
    r2e,
    rebench,
    rebench_v2,
    swebench,
    swegym,
    swesmith,
)
from pool_tasks.row import Library, TaskRow


class Family(Protocol):
    NAME: str
    """What the names of its datasets contain. It counts for a row that no family recognises."""

    def recognises(self, row: TaskRow) -> bool: ...

    def read(self, row: TaskRow) -> Task: ...


# Those known by their columns come before those known by their repositories. Names need this
# order too, since "SWE-bench/SWE-smith" and "R2E-Gym/SWE-Bench-Lite" each hold two.
_FAMILIES: tuple[Family, ...] = (
    harbor,
    own,
    swesmith,
    r2e,
    pro,
    live,
    rebench_v2,
    rebench,
    swegym,
    swebench,
)
MAKERS_MARKS = ("swe_bench_pro_eval.py", rebench_v2.PARSERS)
"""A folder with one of these is a makers' repository, which a family grades with."""


def is_makers_copy(source: str) -> bool:
    folder = os.path.expanduser(source)  # noqa: PTH111
    return any(os.path.exists(f"{folder}/{mark}") for mark in MAKERS_MARKS)  # noqa: PTH110


def read_task(
    value: Any, key: str | None = None, dataset: str = "", library: Library | None = None
) -> Task:
    """Raises ValueError for a bad row. `key` is its key in an object, `dataset` a Hub name."""
    row = TaskRow(value, key, dataset, library)
    source = row.source.lower().replace("_", "-")
    found = [family for family in _FAMILIES if family.recognises(row)]
    found += [family for family in _FAMILIES if family.NAME in source]
    return own.with_options(row, found[0].read(row) if found else row.task())
