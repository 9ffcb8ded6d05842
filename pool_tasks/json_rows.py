"""The rows of a JSON file, one at a time, so that a large file is never in memory whole."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, Any, Literal, NamedTuple, cast

import pydantic_core
import rapidjson

from pool_protocol.errors import TaskError

Layout = Literal["lines", "list", "keyed"]
_HEAD = 1 << 20
"""How much of a file's start is looked at, to tell its layout."""
_PIECE = 1 << 20
"""A longer line is read in pieces, since it may hold the whole file."""
_BLANKS = " \t\n\ufeff"  # A byte order mark lands between rows when files are joined.
_MAY_BE_KEYED = re.compile(r'\{\s*("[^"]*"\s*:\s*\{|\})')
"""An object that is empty, or whose first member is an object."""
_DECODER = json.JSONDecoder()


class Row(NamedTuple):
    number: int
    """From 1: the line in JSON lines, and the row in any other format."""
    value: Any
    key: str | None = None


class JsonRows(rapidjson.Decoder):
    """Finds the rows in JSON lines, in lists, or in objects keyed by id.

    The json module parses a row that is on one line. rapidjson parses the rest, and calls `read`,
    `start_object` and `end_object`, which hands over each row of a list or an object as it ends.
    """

    layout: Layout = "lines"

    def load(self, name: str, text: IO[str], take: Callable[[Row], None]) -> None:
        self.layout, self._pieces = _with_layout(_pieces(name, text))
        self._take, self._depth, self._rows = take, 0, 0
        for line, piece in self._pieces:
            try:
                if self.layout == "lines":
                    self._take_rows_from(line, piece)
                elif piece := piece.lstrip(_BLANKS):
                    self._take_rows_inside(piece)
            except (ValueError, RecursionError) as error:
                place = f"line {line}" if self.layout == "lines" else f"row {self._rows + 1}"
                raise TaskError(f"{name}, {place}: not valid JSON: {error}") from None

    def _take_rows_from(self, line: int, piece: str) -> None:
        while piece := piece.lstrip(_BLANKS):
            try:
                value, end = _DECODER.raw_decode(piece)
            except (ValueError, RecursionError):  # The row may go on in the next pieces.
                value, end = self._parse(piece), len(piece)
            self._take(Row(line, value))
            piece = piece[end:]

    def _take_rows_inside(self, piece: str) -> None:
        if not piece.startswith("{" if self.layout == "keyed" else "["):
            raise ValueError(f"{piece[:30]!r} follows its end")
        for number, item in enumerate(self._parse(piece), 1):
            key, value = item if self.layout == "keyed" else (None, item)
            if value is not ...:  # It was not handed over, as it is no object. `take` says so.
                self._take(Row(number, value, key))

    def _parse(self, first_piece: str) -> Any:
        self._input, self._last_read = chain([(0, first_piece)], self._pieces), ""
        self._members: list[tuple[str, Any]] = []
        return self(cast(IO[str], self))

    def read(self, _size: int) -> str:
        """rapidjson's input ends where the document does, since another may follow."""
        closer = "]" if self.layout == "list" else "}"
        if not self._depth and self._last_read.rstrip().endswith(closer):
            return ""
        _, self._last_read = next(self._input, (0, ""))
        return self._last_read

    def start_object(self) -> Any:
        self._depth += 1
        # rapidjson fills a list with pairs, so a key that comes twice is seen twice.
        return self._members if self.layout == "keyed" and self._depth == 1 else {}

    def end_object(self, value: Any) -> Any:
        self._depth -= 1
        if (self.layout, self._depth) not in (("list", 0), ("keyed", 1)):
            return value
        self._rows += 1
        self._take(Row(self._rows, value, self._members[-1][0] if self._members else None))
        return ...  # In the row's place, so that it is freed.


def _pieces(name: str, text: IO[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line."""
    line = 1
    try:
        while piece := text.readline(_PIECE):
            first = line
            # Short lines are joined, for speed. No document ends with a comma.
            while piece[-2:] == ",\n" and len(piece) < 4096 and (more := text.readline(_PIECE)):
                piece, line = piece + more, line + 1
            yield first, piece.removesuffix("\x1a")  # DOS's Ctrl-Z.
            line += piece.endswith("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        problem = f"the byte {error.object[error.start]:#x} is not {error.encoding.upper()}"
        raise TaskError(f"{name}, line {line}: {problem}. Save the file in UTF-8") from None


def _with_layout(pieces: Iterator[tuple[int, str]]) -> tuple[Layout, Iterator[tuple[int, str]]]:
    seen, head = [], ""
    while len(head) < _HEAD and (numbered := next(pieces, None)):
        seen.append(numbered)
        head += numbered[1]
    return _layout_of(head.lstrip(_BLANKS)), chain(seen, pieces)


def _layout_of(head: str) -> Layout:
    if not _MAY_BE_KEYED.match(head):
        return "list" if head.startswith("[") else "lines"
    with suppress(ValueError):  # Parsing it for its rows will say where it is wrong.
        if pydantic_core.from_json(head, allow_partial=True).keys() & {"instance_id", "metadata"}:
            return "lines"
    return "keyed"
