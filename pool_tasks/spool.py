"""A private copy of a source's rows on disk, found by id."""

import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress

from pool_protocol.errors import TaskError
from pool_tasks.json_rows import Row
from pool_tasks.scratch import no_room, scratch_file
from pool_tasks.sources import Source

_MAX_PROBLEMS = 10


class Spool:
    """Reads and checks every row once. `identify` gives a row's id, or raises ValueError.

    With a copy, nothing that later happens to the source can change a row, and every format has
    random access.
    """

    def __init__(self, source: Source, identify: Callable[[Row], str | None]) -> None:
        self.index: dict[str, tuple[int, int, int]] = {}
        """For each id, its row's number in the source, and its offset and size in the copy."""
        self._lock = threading.Lock()
        self._file = scratch_file()
        try:
            self._fill(source, identify)
        except BaseException:
            self.close()
            raise

    def read(self, instance_id: str) -> Row:
        _, offset, size = self.index[instance_id]
        with self._lock:  # Forked processes share the file's position, so it is not used.
            data = os.pread(self._file.fileno(), size, offset)
        # Safe to unpickle: this process wrote it, and no other can open it by name.
        row: Row = pickle.loads(data)
        return row

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._file.close()

    def _fill(self, source: Source, identify: Callable[[Row], str | None]) -> None:
        problems: list[str] = []

        def take(row: Row) -> None:
            try:
                if (instance_id := identify(row)) is not None:
                    self._add(instance_id, row, source)
            except OSError as error:
                raise no_room(error) from None
            except ValueError as problem:
                problems.append(str(source.error(row.number, problem)))
                if len(problems) == _MAX_PROBLEMS:
                    raise TaskError("The rest of the file was not checked.") from None

        try:
            source.read(take)
            self._file.flush()
        except TaskError as problem:
            problems.append(str(problem))
        except OSError as error:
            raise no_room(error) from None
        if problems:
            raise TaskError("\n".join(problems))

    def _add(self, instance_id: str, row: Row, source: Source) -> None:
        if instance_id in self.index:
            first = source.place(self.index[instance_id][0])
            raise ValueError(f"{instance_id} is a duplicate: it is also at {first}")
        self.index[instance_id] = row.number, self._file.tell(), self._file.write(pickle.dumps(row))
