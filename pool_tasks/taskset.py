"""A dataset's tasks: checked once, indexed by id, and read from disk when asked for."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from pool_protocol.errors import TaskError
from pool_protocol.task import Task
from pool_tasks.families import read_task
from pool_tasks.json_rows import Row
from pool_tasks.sources import Source
from pool_tasks.spool import Spool


class TaskSet:
    """Every method but `len`, `in` and `ids` may block. All are safe in any thread or fork."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._source = source
        self._spool = Spool(source, lambda row: self._task(row).instance_id)
        self.ids: Sequence[str] = tuple(self._spool.index)
        """In the order of the file."""

    @classmethod
    def open(cls, source: str | Path) -> Self:
        """Read a file, a dataset folder or a Hub dataset. TaskError names each bad row."""
        tasks = cls(Source(source))
        if not tasks:
            tasks.close()
            raise TaskError(f"{source} holds no tasks")
        return tasks

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, instance_id: object) -> bool:
        return instance_id in self._spool.index

    def __iter__(self) -> Iterator[Task]:
        return (self[instance_id] for instance_id in self.ids)

    def __getitem__(self, instance_id: str) -> Task:
        return self._task(self._spool.read(instance_id))

    def get(self, instance_id: str) -> Task | None:
        """The task as it was when the set was opened, whatever became of the file since."""
        return self[instance_id] if instance_id in self._spool.index else None

    def where(self, instance_id: str) -> str:
        """The file and line of a task, for a message."""
        return f"{self._source.name}, {self._source.place(self._spool.index[instance_id][0])}"

    @property
    def suffix(self) -> str:
        """The file name ending of the format that `write` writes."""
        return self._source.suffix

    def write(self, instance_ids: Iterable[str], path: str | Path) -> None:
        """Write these rows, with all their fields, in the format they came in."""
        with Path(path).open("wb") as file:
            self._source.write(map(self._spool.read, instance_ids), file)

    def close(self) -> None:
        self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _task(self, row: Row) -> Task:
        return read_task(row.value, row.key, self._source.dataset)
