"""The places that rows come from. Each reads its rows once, and writes rows back in its format."""

import gzip
import io
import json
import pickle
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any

import rapidjson

from pool_protocol.errors import TaskError
from pool_tasks.json_rows import JsonRows, Row
from pool_tasks.scratch import scratch_file

_BATCH = 64
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".parquet", ".gz", ".csv", ".txt"}


class Source:
    """A file, a dataset folder, or a Hub name. The last two take a split, as in NAME:train."""

    def __init__(self, source: str | Path, hub: bool = True) -> None:
        self._hub = hub
        self.name = str(source)
        self.dataset = ""
        """The name on the Hub, where it is one."""
        self._json = JsonRows(parse_mode=rapidjson.PM_TRAILING_COMMAS)
        self._schema: Any = None

    @property
    def suffix(self) -> str:
        if self._schema is not None:
            return ".parquet"
        return ".jsonl" if self._json.layout == "lines" else ".json"

    def place(self, number: int) -> str:
        return f"{'line' if self.suffix == '.jsonl' else 'row'} {number}"

    def error(self, number: int, problem: object) -> TaskError:
        return TaskError(f"{self.name}, {self.place(number)}: {problem}")

    def read(self, take: Callable[[Row], None]) -> None:
        """Call `take` with each row, in order."""
        try:
            path = Path(self.name).expanduser()
            name, _, split = self.name.rpartition(":")
            if path.exists() or not name:
                name, split = self.name, ""
            if (folder := Path(name).expanduser()).is_dir() and name:
                self._read_dataset(str(folder), split, take)
            elif self._hub and not path.exists() and _is_hub_name(name):
                self.dataset = name
                self._read_dataset(name, split, take)
            else:
                self._read_file(path, take)
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise TaskError(f"{self.name} cannot be read: {reason}") from None

    def write(self, rows: Iterable[Row], file: IO[bytes]) -> None:
        if self._schema is not None:
            self._write_parquet(iter(rows), file)
        elif self._json.layout == "lines":
            file.writelines(f"{json.dumps(row.value)}\n".encode() for row in rows)
        else:
            keyed = self._json.layout == "keyed"
            file.write(b"{" if keyed else b"[")
            for count, row in enumerate(rows):
                key = f"{json.dumps(row.key)}: " if keyed else ""
                file.write(f"{',' if count else ''}\n{key}{json.dumps(row.value)}".encode())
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
                for row in self._parquet_rows(stream):
                    take(row)
                return
            if start.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(file))
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)))
            self._json.load(self.name, stack.enter_context(text), take)

    def _parquet_rows(self, file: IO[bytes]) -> Iterator[Row]:
        try:
            import pyarrow
            import pyarrow.parquet
        except ImportError:
            raise self._needs_extra("Parquet") from None
        try:
            # Buffered and on one thread, so that a row group is never in memory whole.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            self._schema = table.schema_arrow
            yield from _by_columns(table, pyarrow.default_memory_pool())
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise TaskError(f"{self.name} is not a sound Parquet file: {error}") from None

    def _read_dataset(self, name: str, split: str, take: Callable[[Row], None]) -> None:
        try:
            import datasets
        except ImportError:
            raise self._needs_extra("a Hugging Face dataset") from None
        saved = any(Path(name, mark).exists() for mark in ("dataset_dict.json", "state.json"))
        try:
            loaded = datasets.load_from_disk(name) if saved else datasets.load_dataset(name)
        except Exception as error:  # The library's errors share no base class.
            what = "is no file, and" if self.dataset else "is a folder that"
            cause = error.__cause__ or error
            raise TaskError(f"{name} {what} cannot be loaded as a dataset: {cause}") from None
        splits = loaded if isinstance(loaded, dict) else {split or str(loaded.split): loaded}
        split = split or (next(iter(splits)) if len(splits) == 1 else "test")
        if split not in splits:
            raise TaskError(
                f"{name} has no split {split!r}. Add one of its own, as in {name}:SPLIT: "
                + ", ".join(splits)
            )
        self._schema = splits[split].features.arrow_schema
        batches = splits[split].with_format("arrow").iter(_BATCH)
        for number, value in enumerate((v for batch in batches for v in batch.to_pylist()), 1):
            take(Row(number, value))

    def _write_parquet(self, rows: Iterator[Row], file: IO[bytes]) -> None:
        import pyarrow
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(file, self._schema) as writer:
            while batch := [row.value for row in islice(rows, 8 * _BATCH)]:
                writer.write_table(pyarrow.Table.from_pylist(batch, self._schema))

    def _needs_extra(self, kind: str) -> TaskError:
        return TaskError(f"{self.name}: reading {kind} needs `pip install 'swe-pool[datasets]'`")


def _is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and Path(name).suffix.lower() not in _FILE_SUFFIXES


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
