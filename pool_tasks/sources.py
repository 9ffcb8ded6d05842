"""The places that rows come from. Each reads its rows once, and writes rows back in its format."""

import gzip
import io
import json
import pickle
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

import rapidjson

from pool_protocol.errors import TaskError
from pool_tasks.scratch import scratch_file

_BATCH = 64
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".parquet", ".gz", ".csv", ".txt"}
_PIECE = 1 << 20
"""A longer line is read in pieces, since it may hold the whole file."""
_LOOKAHEAD = 200
"""More members than a row has fields."""
_BLANKS = " \t\n\ufeff"  # A byte order mark lands between rows when files are joined.
_DECODER = json.JSONDecoder()


class Row(NamedTuple):
    number: int
    """From 1: the line in JSON lines, and the row in any other format."""
    value: Any
    key: str | None = None


class Source:
    """A file, a dataset folder, or a Hub name. The last two take a split, as in NAME:train."""

    def __init__(self, source: str | Path, hub: bool = True) -> None:
        self._hub = hub
        self.name = str(source)
        self.dataset = ""
        """The name on the Hub, where it is one."""
        self._json = _JsonRows(parse_mode=rapidjson.PM_TRAILING_COMMAS)
        self._schema: Any = None

    @property
    def suffix(self) -> str:
        if self._schema is not None:
            return ".parquet"
        return ".jsonl" if self._json.layout == "lines" else ".json"

    def place(self, number: int) -> str:
        return f"{'line' if self._json.layout == 'lines' else 'row'} {number}"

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


class _JsonRows(rapidjson.Decoder):
    """Finds the rows in JSON lines, in a list, or in an object keyed by id.

    The json module parses a row that is on one line. rapidjson parses the rest, and its hooks hand
    over each row as it ends, so that a large document is never in memory whole.
    """

    layout: Literal["lines", "list", "keyed", None] = None

    def load(self, name: str, text: IO[str], take: Callable[[Row], None]) -> None:
        self._text, self._take, self._piece, self._unread = text, take, "", ""
        self._members: list[tuple[str, Any]] = []
        self._line, self._depth, self._rows = 1, 0, 0
        try:
            while piece := self._next_piece():
                start = self._line
                if piece := piece.lstrip(_BLANKS):
                    self._parse(piece)
        except UnicodeDecodeError as error:
            line = self._line + error.object.count(b"\n", 0, error.start)
            problem = f"the byte {error.object[error.start]:#x} is not {error.encoding.upper()}"
            raise TaskError(f"{name}, line {line}: {problem}. Save the file in UTF-8") from None
        except (ValueError, RecursionError) as error:
            in_lines = self.layout == "lines" or (not self.layout and _is_row(self._members))
            place = f"line {start}" if in_lines else f"row {self._rows + (len(self._members) or 1)}"
            raise TaskError(f"{name}, {place}: not valid JSON: {error}") from None

    def _parse(self, piece: str) -> None:
        """Parse the document that starts with `piece`."""
        line = self._line
        if self.layout is None and piece[0] != "{":
            self.layout = "list" if piece[0] == "[" else "lines"
        if self.layout in ("list", "keyed") and piece[0] != "[{"[self.layout == "keyed"]:
            raise ValueError(f"{piece[:30]!r} follows its end")
        end = 0
        with suppress(ValueError, RecursionError):
            value, end = _DECODER.raw_decode(piece)
        if end and (self.layout == "lines" or (not self.layout and _is_row(list(value.items())))):
            self.layout, self._unread = "lines", piece[end:]
        else:
            self._unread = piece
            value = self(cast(IO[str], self))
        if self.layout == "lines":
            self._take(Row(line, value))
        elif self.layout == "list":
            for number, item in enumerate(value, 1):
                if item is not ...:  # It is no object, and `take` says so.
                    self._take(Row(number, item))

    def _next_piece(self) -> str:
        piece, self._unread = self._unread, ""
        if not piece:
            self._line += self._piece.endswith("\n")
            self._piece = piece = self._text.readline(_PIECE).removesuffix("\x1a")  # DOS's Ctrl-Z.
        return piece

    def _hand_over(self, value: Any, key: str | None = None) -> None:
        self._rows += 1
        self._take(Row(self._rows, value, key))

    # rapidjson calls the rest.

    def read(self, _size: int) -> str:
        """Its input ends where the document does, since another may follow."""
        closer = "]" if self.layout == "list" else "}"
        if not (self._depth or self._unread) and self._piece.rstrip().endswith(closer):
            return ""
        lines = [line := self._next_piece()]
        # Several lines a call, for speed. No document ends with a comma.
        while line[-2:] == ",\n" and len(lines) < _BATCH:
            self._line += 1
            lines.append(line := self._text.readline(_PIECE))
        self._piece = line
        return "".join(lines)

    def start_object(self) -> Any:
        self._depth += 1
        # A list is filled with pairs, so a key that comes twice is seen twice.
        return self._members if self._depth == 1 and self.layout in (None, "keyed") else {}

    def end_object(self, value: Any) -> Any:
        self._depth -= 1
        if self._depth == 0 and self.layout == "list":
            self._hand_over(value)
            return ...
        if self._depth == 0 or len(self._members) > _LOOKAHEAD:
            self.layout = self.layout or ("lines" if _is_row(self._members) else "keyed")
            # Inside the object, its last member is still being filled.
            while self.layout == "keyed" and len(self._members) > bool(self._depth):
                key, row = self._members.pop(0)
                self._hand_over(row, key)
        return value if self._depth else dict(value)


def _is_row(members: list[tuple[str, Any]]) -> bool:
    """Tell a row from an object that holds all rows, by its first members."""
    named = any(key in ("instance_id", "metadata") for key, _ in members)
    return named or (bool(members) and not isinstance(members[0][1], dict))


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
