"""The meter's program. It reads sizes on the engine's machine, and writes nothing.

Its parent is the engine's shim, whose root is the engine's. Requests and answers are lines of
JSON, paired by `id`. The text of `usage.py` stands in for the import below.
"""

import json
import os
import sys
from typing import Any

from pool_server.runtime.usage import bytes_used

_ENGINE = f"/proc/{os.getppid()}"


def _room(data_root: str) -> list[tuple[int, ...]]:
    """The meter's own root lies where every container's does. Volumes lie in `data_root`."""
    found = [tuple(os.statvfs("/"))]
    try:  # noqa: SIM105 - keeps the image small
        found.append(tuple(os.statvfs(f"{_ENGINE}/root{data_root}")))
    except OSError:
        pass
    return found


def _upper_folder(container: str) -> str | None:
    """With the containerd store, only the table of mounts names it."""
    with open(f"{_ENGINE}/mountinfo", errors="surrogateescape") as mounts:  # noqa: PTH123
        for words in map(str.split, mounts):
            if container in words[4] and ",upperdir=" in words[-1]:
                escaped = words[-1].partition(",upperdir=")[2].partition(",")[0]
                return escaped.replace("\\040", " ")
    return None


def _used(
    container: str, pid: int, upper: str | None, mounts: list[str], since: float, limit: int
) -> int:
    upper = upper or _upper_folder(container)
    # A driver with no upper folder, such as btrfs, has its changes found by their times.
    root = f"{_ENGINE}/root{upper}" if upper else f"/proc/{pid}/root"
    os.stat(root)  # noqa: PTH116 - a folder that cannot be seen must not pass for an empty one
    paths = [root, *(f"{_ENGINE}/root{path}" for path in mounts)]
    return bytes_used(paths, f"/proc/{pid}/root/proc" if pid else None, since, limit=limit)


def _answer(number: int, work: Any, request: dict[str, Any]) -> None:
    try:
        answer = {"id": number, "result": work(**request)}
    except OSError as error:
        answer = {"id": number, "error": str(error)[:500]}
    os.write(1, json.dumps(answer).encode() + b"\n")


def main() -> None:
    children = 0
    for line in sys.stdin:
        request = json.loads(line)
        number = request.pop("id")
        if "container" not in request:
            _answer(number, _room, request)
        elif os.fork():  # A container of a million files must not hold up the others.
            children += 1
        else:
            try:
                _answer(number, _used, request)
            finally:
                os._exit(0)
        while children and os.waitpid(-1, os.WNOHANG)[0]:
            children -= 1


if __name__ == "__main__":
    main()
