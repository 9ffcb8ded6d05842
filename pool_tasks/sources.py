"""The places that rows come from. Each reads its rows once, and writes rows back in its format."""

import csv
import gzip
import hashlib
import io
import json
import os
import pickle
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import rapidjson

from pool_protocol.errors import TaskError
from pool_tasks.folders import read_folders, task_folders
from pool_tasks.hub import NoSuchSplit, download, files_of
from pool_tasks.json_rows import JsonRows, Layout, Row
from pool_tasks.scratch import scratch_file

WORTH_KEEPING = 4 << 20
"""A smaller source is read again at each start."""
CLOCK_TICK = 2.0
"""Of the coarsest file system. Two changes within it can have the same times."""
_BATCH = 16
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".parquet", ".gz", ".csv", ".txt"}


class Format(NamedTuple):
    layout: Layout = "lines"
    schema: bytes = b""
    """A table's, as bytes so that a kept copy opens without pyarrow."""


class Source:
    """A file, a dataset folder, or a Hub name. The last two take a split, as in NAME:train."""

    def __init__(self, source: str | Path, hub: bool = True) -> None:
        self.name = str(source)
        self.dataset = ""
        """The name on the Hub, where it is one."""
        self.format = Format()
        """Known once the rows are read."""
        self._files: Callable[[], Iterable[Path]] = tuple
        """All that the rows depend on. A source that names none is never kept."""
        self._changed_at = 0.0
        with self._reading():
            self._locate(hub)

    def _locate(self, hub: bool) -> None:
        path = Path(self.name).expanduser()
        name, _, self._split = self.name.rpartition(":")
        if path.exists() or not name:
            name, self._split = self.name, ""
        self._path = Path(name).expanduser()
        self._reader: Callable[[Callable[[Row], None]], None] = self._read_dataset
        if self._path.is_dir() and name and (folders := task_folders(self._path)):
            self._reader = partial(read_folders, folders)
        elif self._path.is_dir() and name:
            self._files = lambda: _files_in(self._path)
        elif hub and not path.exists() and _is_hub_name(name):
            self.dataset = name
            self._files = lambda: self._shards
        else:
            self._path, self._reader = path, partial(self._read_file, path)
            self._files = lambda: [path] * path.is_file()

    @property
    def identity(self) -> str:
        return f"{self.dataset or self._path.resolve()}:{self._split}"

    def stamp(self) -> str:
        """Changes whenever the rows may have. Empty where a copy is not to be kept."""
        with suppress(OSError):
            files = {str(path.resolve()): path.stat() for path in self._files()}
            if sum(status.st_size for status in files.values()) >= WORTH_KEEPING:
                self._changed_at = max(status.st_ctime for status in files.values())
                seen = [(n, s.st_ino, s.st_size, s.st_mtime, s.st_ctime) for n, s in files.items()]
                return hashlib.sha256(ascii(sorted(seen)).encode()).hexdigest()
        return ""

    def settle(self) -> None:
        """Wait until any further change is sure to alter the last stamp."""
        time.sleep(min(max(0, self._changed_at + CLOCK_TICK - time.time()), CLOCK_TICK))

    @property
    def suffix(self) -> str:
        if self.format.schema:
            return ".parquet"
        return ".jsonl" if self.format.layout == "lines" else ".json"

    def place(self, number: int) -> str:
        by_lines = self.suffix == ".jsonl" and self._reader != self._read_dataset
        return f"{'line' if by_lines else 'row'} {number}"

    def error(self, number: int, problem: object) -> TaskError:
        return TaskError(f"{self.name}, {self.place(number)}: {problem}")

    def read(self, take: Callable[[Row], None]) -> None:
        """Call `take` with each row, in order."""
        with self._reading():
            self._reader(take)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise TaskError(f"{self.name} cannot be read: {reason}") from None

    def write(self, rows: Iterable[Row], file: IO[bytes]) -> None:
        if self.format.schema:
            self._write_parquet(iter(rows), file)
        elif self.format.layout == "lines":
            file.writelines(f"{json.dumps(row.value)}\n".encode() for row in rows)
        else:
            keyed = self.format.layout == "keyed"
            file.write(b"{" if keyed else b"[")
            for written, row in enumerate(rows):
                key = f"{json.dumps(row.key)}: " if keyed else ""
                file.write(f"{',' if written else ''}\n{key}{json.dumps(row.value)}".encode())
            file.write(b"\n}\n" if keyed else b"\n]\n")

    def _read_file(self, path: Path, take: Callable[[Row], None]) -> None:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            start = file.peek(64)
            stream: Any = file
            if start.startswith(b"version https://git-lfs"):
                raise TaskError(f"{self.name} is a Git LFS pointer. Run `git lfs pull` first")
            if start.startswith(b"PAR1"):
                if not file.seekable():  # Parquet is read from its end.
                    stream = stack.enter_context(scratch_file())
                    shutil.copyfileobj(file, stream)
                for row in self._table_rows(stream, "Parquet"):
                    take(row)
                return
            if start.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(file))
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)))
            rows = JsonRows(parse_mode=rapidjson.PM_TRAILING_COMMAS)

            def take_in_layout(row: Row) -> None:
                self.format = Format(rows.layout)  # A message about this row needs it.
                take(row)

            rows.load(self.name, stack.enter_context(text), take_in_layout)

    def _table_rows(self, file: IO[bytes], kind: str) -> Iterator[Row]:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError:
            raise self._needs_extra(kind) from None
        try:
            if kind == "Arrow":
                stream = pyarrow.ipc.open_stream(file)
                schema, rows = stream.schema, _by_batches(stream)
            else:
                # Buffered and on one thread, so that a row group is never in memory whole.
                table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
                schema, rows = table.schema_arrow, _by_columns(table, pyarrow.default_memory_pool())
            if self.format.schema:  # A column may be all null in one of a dataset's files.
                earlier = pyarrow.ipc.read_schema(pyarrow.py_buffer(self.format.schema))
                schema = pyarrow.unify_schemas([earlier, schema], promote_options="permissive")
            self.format = Format(schema=bytes(schema.serialize()))
            yield from rows
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise TaskError(f"{self.name} is not a sound {kind} file: {error}") from None

    def _read_dataset(self, take: Callable[[Row], None]) -> None:
        numbers = count(1)
        for path in self._shards:
            self._read_shard(path, lambda row: take(row._replace(number=next(numbers))))

    def _read_shard(self, path: Path, take: Callable[[Row], None]) -> None:
        if path.suffix == ".arrow":
            with path.open("rb") as file:
                for row in self._table_rows(file, "Arrow"):
                    take(row)
        elif path.suffix == ".csv":
            csv.field_size_limit(1 << 30)
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
                for value in csv.DictReader(text):
                    take(Row(0, value))
        else:
            self._read_file(path, take)

    @cached_property
    def _shards(self) -> list[Path]:
        """The Hub's library keeps other files for each revision."""
        name = self.dataset or str(self._path)
        try:
            return (
                download(name, self._split) if self.dataset else files_of(self._path, self._split)
            )
        except ImportError:
            raise self._needs_extra("a Hugging Face dataset") from None
        except NoSuchSplit as error:
            split, known = error.args
            raise TaskError(
                f"{name} has no split {split!r}. Add one of its own, as in {name}:SPLIT: {known}"
            ) from None
        except Exception as error:  # The library's errors share no base class.
            what = "is no file, and" if self.dataset else "is a folder that"
            raise TaskError(f"{name} {what} cannot be loaded as a dataset: {error}") from None

    def _write_parquet(self, rows: Iterator[Row], file: IO[bytes]) -> None:
        import pyarrow
        import pyarrow.parquet

        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(self.format.schema))
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            while batch := [row.value for row in islice(rows, 8 * _BATCH)]:
                writer.write_table(pyarrow.Table.from_pylist(batch, schema))

    def _needs_extra(self, kind: str) -> TaskError:
        return TaskError(f"{self.name}: reading {kind} needs `pip install 'swe-pool[datasets]'`")


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = (name for name in folders if name != ".git")
        yield from (Path(parent, name) for name in files)


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and Path(name).suffix.lower() not in _FILE_SUFFIXES


def _by_batches(stream: Any) -> Iterator[Row]:
    for batch in stream:
        for start in range(0, len(batch), _BATCH):
            yield from (Row(0, value) for value in batch.slice(start, _BATCH).to_pylist())


def _by_columns(table: Any, memory: Any) -> Iterator[Row]:
    """Unpack a column at a time, since Arrow holds several MB for each column that it has open."""
    names = table.schema_arrow.names
    with ExitStack() as stack:
        columns = [stack.enter_context(scratch_file()) for _ in names]
        for name, column in zip(names, columns, strict=True):
            for batch in table.iter_batches(_BATCH, columns=[name], use_threads=False):
                column.writelines(pickle.dumps(row[name]) for row in batch.to_pylist())
            column.seek(0)
            memory.release_unused()
        for number in range(1, table.metadata.num_rows + 1):
            yield Row(number, dict(zip(names, map(pickle.load, columns), strict=True)))
