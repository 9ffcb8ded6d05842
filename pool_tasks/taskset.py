"""Datasets' tasks: checked once, indexed by id, and read from disk when asked for."""

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from typing import Self

from pool_protocol.errors import TaskError
from pool_protocol.task import Task
from pool_tasks.families import is_makers_copy, read_task
from pool_tasks.json_rows import Row
from pool_tasks.sources import Source
from pool_tasks.spool import Spool

_ID_AND_REPO = attrgetter("instance_id", "repo")


class TaskSet:
    """Every method but `len`, `in` and `ids` may block. All are safe in any thread or fork."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = tuple(dict.fromkeys(sources))
        self.copies = [Path(name).expanduser() for name in self.sources if is_makers_copy(name)]
        """The sources that are a makers' repository, and hold no rows."""
        names = [name for name in self.sources if not is_makers_copy(name)]
        self.name = ", ".join(names)
        self._homes: dict[str, Spool] = {}
        self.ids: Sequence[str] = ()
        """In the order of the sources."""
        self._twins: dict[str, TaskSet | str] = {}
        self._opening_twins = threading.Lock()
        if not names:
            raise TaskError(f"name a source of rows besides {', '.join(sources) or 'nothing'}")
        with ExitStack() as self._opened:
            self._spools = [self._add(Source(name)) for name in names]
            self._opened = self._opened.pop_all()
        self.ids = tuple(self._homes)

    @classmethod
    def open(cls, *sources: str | Path) -> Self:
        """Read files, dataset folders and Hub datasets. TaskError names each bad row."""
        return cls(list(map(str, sources)))

    def __len__(self) -> int:
        return len(self.ids)

    def __contains__(self, instance_id: object) -> bool:
        return instance_id in self._homes

    def __iter__(self) -> Iterator[Task]:
        return (self[instance_id] for instance_id in self.ids)

    def __getitem__(self, instance_id: str) -> Task:
        return self._task_in(self._homes[instance_id], instance_id)

    def get(self, instance_id: str) -> Task | None:
        """The task as it was when the set was opened, whatever became of the file since."""
        return self[instance_id] if instance_id in self._homes else None

    def twin(self, dataset: str, instance_id: str) -> Task | None:
        """The task with this id in a dataset that is not among the sources."""
        # While the sources are opened, one of them may yet hold the twin.
        if dataset in self.sources or not self.ids:
            return None
        with self._opening_twins:
            if dataset not in self._twins:
                try:
                    self._twins[dataset] = self._opened.enter_context(TaskSet.open(dataset))
                except TaskError as error:
                    self._twins[dataset] = str(error)
        if isinstance(twins := self._twins[dataset], str):
            raise TaskError(twins)
        return twins.get(instance_id)

    def repo(self, instance_id: str) -> str:
        """From memory, so that a report need not read every row."""
        return self._homes[instance_id].index[instance_id][3]

    def where(self, instance_id: str) -> str:
        """The file and line of a task, for a message."""
        return self._homes[instance_id].where(instance_id)

    @property
    def suffix(self) -> str:
        """The file name ending of the format that `write` writes."""
        return self._spools[0].source.suffix if len(self._spools) == 1 else ".jsonl"

    def write(self, instance_ids: Iterable[str], path: str | Path) -> None:
        """Write these rows whole: in their source's format, or for several, as JSON lines."""
        rows = (self._homes[name].read(name) for name in instance_ids)
        with Path(path).open("wb") as file:
            if len(self._spools) == 1:
                return self._spools[0].source.write(rows, file)
            for row in rows:
                named = row.value if row.key is None else {"instance_id": row.key, **row.value}
                file.write(f"{json.dumps(named, default=str)}\n".encode())
        return None

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, source: Source) -> Spool:
        spool = Spool(source, lambda row: _ID_AND_REPO(self._task(source, row)), keep=True)
        self._opened.callback(spool.close)
        if not spool.index:
            raise TaskError(f"{source.name} holds no tasks")
        for name in spool.index:
            if (first := self._homes.setdefault(name, spool)) is not spool:
                self._homes[name] = self._gradable_of(first, spool, name)
        return spool

    def _gradable_of(self, first: Spool, second: Spool, name: str) -> Spool:
        """A row that cannot be graded gives way to its twin in another source."""
        gradable = [each for each in (first, second) if not self._task_in(each, name).refusal]
        if len(gradable) != 1:
            problem = f"{name} is a duplicate: it is also in {first.where(name)}"
            raise TaskError(f"{second.where(name)}: {problem}")
        return gradable[0]

    def _task_in(self, spool: Spool, instance_id: str) -> Task:
        return self._task(spool.source, spool.read(instance_id))

    def _task(self, source: Source, row: Row) -> Task:
        return read_task(row.value, row.key, source.dataset, self)
