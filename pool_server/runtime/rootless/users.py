"""Who a user's name stands for, by the files of a container or an image. It blocks."""

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pool_protocol.errors import BadRequest

_LONGEST_FILE = 4 << 20
_IDS = range(1 << 16)


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str


def look_up(wanted: str, layers: Sequence[Path]) -> User:
    """`wanted` is `USER[:GROUP]`, by name or number. The top layer comes first."""
    user, _, group = wanted.partition(":")
    row = _row(_table("passwd", 6, layers), user or "0")
    if not row and user in ("", "root"):
        row = ["root", "", "0", "0", "", "/root"]
    uid = _number(row[2] if row else user, f"no user {user!r}")
    groups, home = _table("group", 4, layers), row[5] if row else "/"
    if group:
        found = _row(groups, group)
        return User(uid, _number(found[2] if found else group, f"no group {group!r}"), (), home)
    others = (each[2] for each in groups if row and row[0] in each[3].split(","))
    gid = _number(row[3] if row else "0", f"no group for {user!r}")
    return User(uid, gid, tuple(int(each) for each in others if _is_id(each)), home)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10 and int(text) in _IDS


def _number(text: str, lack: str) -> int:
    if not _is_id(text):
        raise BadRequest(f"user: the image has {lack} with an id below {len(_IDS)}")
    return int(text)


def _row(table: list[list[str]], name: str) -> list[str] | None:
    return next((row for row in table if name in (row[0], row[2])), None)


def _table(name: str, columns: int, layers: Sequence[Path]) -> list[list[str]]:
    rows = (line.split(":") for line in _read(name, layers).splitlines() if "\0" not in line)
    return [row for row in rows if len(row) >= columns]


def _read(name: str, layers: Sequence[Path]) -> str:
    """An agent may have put anything there, and a link would lead into the host's files."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    for layer in layers:
        with contextlib.ExitStack() as opened:
            try:
                opened.callback(os.close, etc := os.open(layer / "etc", flags | os.O_DIRECTORY))
                opened.callback(os.close, file := os.open(name, flags, dir_fd=etc))
            except FileNotFoundError:
                continue
            except OSError:
                break
            if not stat.S_ISREG(os.fstat(file).st_mode):
                break
            return os.read(file, _LONGEST_FILE).decode(errors="replace")
    return ""
