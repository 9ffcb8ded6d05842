"""A private copy of a source's rows on disk, found by id."""

import os
import pickle
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pool_protocol.errors import TaskError
from pool_tasks.json_rows import Row
from pool_tasks.kept import Shelf, reader_version
from pool_tasks.scratch import no_room, scratch_file
from pool_tasks.sources import Source

_MAX_PROBLEMS = 10
Identify = Callable[[Row], tuple[str, str] | None]
"""Gives a row's id and a short label to keep in memory, or None to drop it. Raises ValueError."""


class Spool:
    """Reads and checks every row once.

    With a copy, nothing that later happens to the source can change a row, and every format has
    random access.
    """

    def __init__(self, source: Source, identify: Identify, keep: bool = False) -> None:
        """With `keep` a large source's copy serves later starts, so `identify` must not vary."""
        self.source = source
        self.index: dict[str, tuple[int, int, int, str]] = {}
        """For each id, its row's number in the source, offset and size in the copy, and label."""
        self._lock = threading.Lock()
        if not (keep and source.stamp()):
            self._copy(identify)
            return
        shelf = Shelf(source.identity)
        with shelf.locked():
            stamp = source.stamp()
            if not self._reuse(shelf, stamp):
                source.settle()
                self._copy(identify)
                if stamp and stamp == source.stamp():
                    self._keep(shelf, stamp)

    def read(self, instance_id: str) -> Row:
        _, offset, size, _ = self.index[instance_id]
        with self._lock:  # Forked processes share the file's position, so it is not used.
            data = os.pread(self._file.fileno(), size, offset)
        # Safe to unpickle: only this user could have written it.
        row: Row = pickle.loads(zlib.decompress(data))
        return row

    def where(self, instance_id: str) -> str:
        return f"{self.source.name}, {self.source.place(self.index[instance_id][0])}"

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._file.close()

    def _copy(self, identify: Identify) -> None:
        self._file = scratch_file()
        try:
            self._fill(self.source, identify)
        except BaseException:
            self.close()
            raise

    def _keep(self, shelf: Shelf, stamp: str) -> None:
        """After the rows come the index, its size, and what it was made from."""
        table = zlib.compress(pickle.dumps((self.source.format, self.index)), 1)
        with suppress(OSError):
            self._file.write(table + len(table).to_bytes(8) + _seal(stamp))
            shelf.keep(self._file)

    def _reuse(self, shelf: Shelf, stamp: str) -> bool:
        seal = _seal(stamp)
        with suppress(OSError, OverflowError, zlib.error), ExitStack() as unless_reused:
            file = unless_reused.enter_context(shelf.open())
            end = file.seek(-8 - len(seal), os.SEEK_END)
            size = int.from_bytes(file.read(8))
            if file.read() == seal:
                file.seek(end - size)
                self.source.format, self.index = pickle.loads(zlib.decompress(file.read(size)))
                self._file = file
                unless_reused.pop_all()
                return True
        return False

    def _fill(self, source: Source, identify: Identify) -> None:
        problems: list[str] = []

        def take(row: Row) -> None:
            try:
                if found := identify(row):
                    self._add(*found, row, source)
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

    def _add(self, instance_id: str, label: str, row: Row, source: Source) -> None:
        if instance_id in self.index:
            first = source.place(self.index[instance_id][0])
            raise ValueError(f"{instance_id} is a duplicate: it is also at {first}")
        data = zlib.compress(pickle.dumps(row), 1)
        place = self._file.tell(), self._file.write(data)
        self.index[instance_id] = row.number, *place, sys.intern(label)


def _seal(stamp: str) -> bytes:
    return f"{reader_version()}{stamp}".encode()
