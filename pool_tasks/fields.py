"""Reads the fields of a row as the tools that save rows spell them. Raises ValueError."""

import ast
import json
import math
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_LITERAL = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')""", re.DOTALL)
_KINDS = {dict: "an object", list: "a list", str: "text", bool: "a boolean", type(None): "null"}


def kind_of(value: Any) -> str:
    if type(value) in (int, float):
        return "a number"
    return _KINDS.get(type(value), type(value).__name__)


def is_absent(value: Any) -> bool:
    # pandas saves a missing value as NaN.
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_row(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"a row must be an object, and this is {kind_of(value)}")
    return value


def text(row: Mapping[str, Any], name: str) -> str:
    """The field's text, or "" where it is missing."""
    value = row.get(name)
    if is_absent(value):
        return ""
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, and is {kind_of(value)}")
    return _encodable(value, name)


def instance_id(row: Mapping[str, Any], key: str | None = None) -> str:
    """The row's id. `key`, its name in an object of rows, stands in where it has none."""
    if key is not None and is_absent(row.get("instance_id")):
        row = {"instance_id": key}
    value = row.get("instance_id")
    if isinstance(value, dict):
        raise ValueError(
            "instance_id is a whole column. Save a row at a time, as with "
            'to_json(orient="records", lines=True)'
        )
    found = str(value) if type(value) is int else text(row, "instance_id").strip()
    if not found:
        fields = ", ".join(repr(name[:40]) for name in list(row)[:8]) or "none"
        raise ValueError(f"the row has no instance_id (its fields: {fields})")
    if not found.isprintable() or len(found) > 250:
        raise ValueError(f"instance_id {found[:80]!r} must be one line of at most 250 characters")
    return found


def test_names(row: Mapping[str, Any], name: str) -> list[str] | None:
    """A list of tests, given as a list or as a string that holds one. None where it is missing."""
    # A table that joins two datasets has both columns, and one of them is null.
    spellings = (row.get(name), row.get(name.lower()))
    value = next((each for each in spellings if not is_absent(each) and each != ""), None)
    if value is None:
        return None
    tests = _parse_list(value.strip()) if isinstance(value, str) else value
    if not isinstance(tests, list) or not all(isinstance(test, str) for test in tests):
        raise ValueError(
            f"{name} must be a list of test names, or a JSON string of such a list, "
            f"and is {reprlib.repr(value)}"
        )
    _encodable("".join(tests), name)
    return tests


def commands(row: Mapping[str, Any], name: str) -> list[str]:
    """Shell commands, given as a list, as a JSON string of one, or as one text."""
    value = row.get(name)
    if isinstance(value, str) and isinstance(parsed := _parse_list(value.strip()), list):
        value = parsed
    found = (text({name: each}, name) for each in (value if isinstance(value, list) else [value]))
    return [command for command in found if command.strip()]


def _parse_list(source: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(source)
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        value = ast.literal_eval(source)
        # NumPy's spelling has no commas, and would read as one long name.
        if len(value) == len(_LITERAL.findall(source)):
            return value
    return None


def _encodable(value: str, name: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} holds {value[error.start]!r}, half a surrogate pair") from None
    return value
