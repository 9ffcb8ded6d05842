"""Reads rows from JSON of any layout, a row at a time, with the line that each starts on."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, Literal, NamedTuple

from pool_tasks.task import TaskError

Layout = Literal["lines", "list", "keyed"]

_CHUNK = 1 << 20
_MAX_ROW = 256 << 20
_LONGEST_TOKEN = 64
"""A number, word or escape this close to the end of the buffer may have been cut in two."""
_LOOKAHEAD = 200
"""More members than a row has fields."""
# A byte order mark lands between rows when files are joined; DOS tools end a file with Ctrl-Z.
_BLANKS = re.compile(r"[\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder()


class Row(NamedTuple):
    number: int
    """The line of a text file, or the row of a table, from 1."""
    value: Any
    key: str | None = None


class JsonRows:
    """JSON lines (or any run of objects), a list of rows, or an object of rows keyed by id."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.layout: Layout = "lines"
        self._stream, self._name = stream, name
        self._decoder: codecs.IncrementalDecoder | None = None
        self._text, self._at, self._line, self._ended = "", 0, 1, False

    def __iter__(self) -> Iterator[Row]:
        if self._peek() == "{":
            yield from self._first_object()
        elif self._peek() == "[":
            self.layout = "list"
        while following := self._peek():
            if self.layout == "lines":
                yield Row(self._line, self._value())
            elif self.layout == "list" and following == "[":
                yield from (Row(self._line, self._value()) for _ in self._items("]"))
            elif self.layout == "keyed" and following == "{":
                yield from self._members()
            else:
                raise self._error(f"text follows the end of the JSON: {self._excerpt()}")

    def _first_object(self) -> Iterator[Row]:
        """Tell a first row from an object that holds all rows, which may be too large to load."""
        line, members = self._line, self._members()
        first = list(islice(members, _LOOKAHEAD))
        is_row = any(member.key in ("instance_id", "metadata") for member in first)
        if is_row or (first and not isinstance(first[0].value, dict)):
            yield Row(line, {member.key: member.value for member in chain(first, members)})
        else:
            self.layout = "keyed"
            yield from chain(first, members)

    def _members(self) -> Iterator[Row]:
        for _ in self._items("}"):
            line = self._line
            if self._peek() != '"':
                raise self._error(f"not valid JSON: expected a quoted name at {self._excerpt()}")
            key = self._value()
            self._expect(":")
            self._peek()
            yield Row(line, self._value(), key)

    def _items(self, closer: str) -> Iterator[None]:
        """Step into a list or an object, and stop at the start of each item."""
        self._advance(self._at + 1)
        while self._peek() != closer:
            yield
            line = self._line
            if self._peek() != closer:
                self._expect(",", line)
        self._advance(self._at + 1)

    def _expect(self, mark: str, line: int | None = None) -> None:
        if self._peek() != mark:
            raise self._error(f"not valid JSON: expected {mark!r} before {self._excerpt()}", line)
        self._advance(self._at + 1)

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if self._ended or not cut:
                    raise self._syntax_error(error) from None
            except (RecursionError, ValueError):
                raise self._error("the row is nested too deeply, or holds a huge number") from None
            else:
                if self._ended or not self._near_end(end):
                    self._advance(end)
                    return value
            self._read_more()

    def _near_end(self, position: int) -> bool:
        return position + _LONGEST_TOKEN > len(self._text)

    def _peek(self) -> str:
        """Skip blanks and give the next character, or "" at the end of the file."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._advance(blanks.end() if blanks else self._at)
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._read_more()

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> None:
        self._text, self._at = self._text[self._at :], 0
        if len(self._text) > _MAX_ROW:
            raise self._error(f"the row is over {_MAX_ROW >> 20} MiB long")
        data = self._stream.read(max(_CHUNK, len(self._text)))
        self._ended = not data
        if self._decoder is None:
            self._decoder = codecs.getincrementaldecoder(json.detect_encoding(data))()
        try:
            self._text += self._decoder.decode(data, final=self._ended)
        except UnicodeDecodeError as error:
            line = self._line + self._text.count("\n") + error.object.count(b"\n", 0, error.start)
            problem = f"the byte {error.object[error.start]:#x} is not {error.encoding.upper()}"
            raise self._error(f"{problem}. Save the file as JSON in UTF-8", line) from None

    def _syntax_error(self, error: json.JSONDecodeError) -> TaskError:
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        line = self._line + self._text.count("\n", self._at, error.pos)
        where = f"at {self._excerpt(error.pos)}" + (f" on line {line}" * (line != self._line))
        return self._error(f"not valid JSON: {problem[0].lower()}{problem[1:]} {where}")

    def _excerpt(self, position: int | None = None) -> str:
        start = self._at if position is None else position
        excerpt = self._text[start : start + 30]
        return repr(excerpt) if excerpt else "the end of the file"

    def _error(self, problem: str, line: int | None = None) -> TaskError:
        return TaskError(f"{self._name}, line {line or self._line}: {problem}")
