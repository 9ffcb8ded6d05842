"""How much disk a container's files take. It blocks, and its owner may be changing them.

Docker's meter runs this text too, in an image that has few modules besides these.
"""

import errno
import os

FILE_COST = 4096
"""The least that a file counts for, since a disk also runs out of inodes."""
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_DELETED = " (deleted)"
_NAMES_OF_MEMORY = ("/memfd:", "/SYSV", "/[aio]")


class _Tally:
    def __init__(self, since: float) -> None:
        self.total = 0
        self._since = since
        self._seen: set[tuple[int, int]] = set()

    def add(self, found: os.stat_result) -> bool:
        """Returns whether it is new here."""
        if (key := (found.st_dev, found.st_ino)) in self._seen:
            return False
        is_folder = found.st_mode >> 12 == 4
        changed = found.st_ctime >= self._since
        if is_folder or (changed and found.st_nlink != 1):
            self._seen.add(key)
        if changed:
            self.total += max(found.st_blocks * 512, FILE_COST)
        return True


def bytes_used(paths: list[str], proc: str | None = None, since: float = 0, *, limit: int) -> int:
    """Of what changed at or after `since` below `paths`. It stops counting at `limit`.

    `proc` is the container's own /proc, which leads to the deleted files that it holds open.
    """
    tally = _Tally(since)
    try:
        if proc:
            _add_deleted(tally, proc)
        for path in paths:
            _add_tree(tally, path, limit)
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        return limit  # Or a maze of folders would hide anything.
    return tally.total


def _add_tree(tally: _Tally, path: str, limit: int) -> None:
    """By descriptor, since a path may be too long to use, or turn into a link meanwhile."""
    try:
        top = os.stat(path)  # noqa: PTH116 - keeps the image small
    except FileNotFoundError:
        return
    if not tally.add(top) or top.st_mode >> 12 != 4:
        return
    ahead = [(os.open(path, os.O_RDONLY | os.O_DIRECTORY), ["."])]
    try:
        while ahead and tally.total < limit:
            parent, names = ahead[-1]
            try:
                folder = os.open(names.pop(), _FOLDER, dir_fd=parent)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                folder = None
            if not names:
                os.close(ahead.pop()[0])
            if folder is not None:
                ahead.append((folder, inner := list[str]()))
                _add_entries(tally, folder, top.st_dev, inner, limit)
                if not inner:
                    os.close(ahead.pop()[0])
    finally:
        for folder, _ in ahead:
            os.close(folder)


def _add_entries(tally: _Tally, folder: int, device: int, inner: list[str], limit: int) -> None:
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                found = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            if found.st_mode >> 12 != 4:
                tally.add(found)
            elif found.st_dev == device and tally.add(found):
                inner.append(entry.name)
            if tally.total >= limit:
                return


def _add_deleted(tally: _Tally, proc: str) -> None:
    for process in filter(str.isdigit, _names(proc)):
        for folder in (f"{proc}/{process}/fd", f"{proc}/{process}/map_files"):
            for name in _names(folder):
                try:
                    target = os.readlink(link := f"{folder}/{name}")  # noqa: PTH115
                    if target.endswith(_DELETED) and not _is_in_memory(link, target):
                        tally.add(os.stat(link))  # noqa: PTH116
                except OSError:
                    continue


def _is_in_memory(link: str, target: str) -> bool:
    if target.startswith(_NAMES_OF_MEMORY):  # A file on the disk can be given such a name.
        return not os.statvfs(link).f_blocks
    return target.startswith("/dev/")


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
