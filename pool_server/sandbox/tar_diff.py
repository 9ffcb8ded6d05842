"""A program that makes the patch of `diff.sh` from a copy of the tree, with no git and no disk.

Stdin is a base of `argv[1]` bytes, and then a tar stream of the tree. Every file goes as a binary
patch, which needs no old content. It is a process of its own because the agent wrote its input:
a tree or an ignore pattern can be made to take any amount of work.
"""

import base64
import glob
import hashlib
import io
import posixpath
import re
import resource
import sys
import tarfile
import zlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import IO, NamedTuple

GAVE_UP = 65
CPU_SECONDS = 20
_LARGEST_FILE = 256 << 20
_LARGEST_RULES = 1 << 20
_LINK, _EXECUTABLE, _PLAIN = 0o120000, 0o100755, 0o100644


class GaveUp(Exception):
    """The tree gives no patch. The message says why."""


class File(NamedTuple):
    mode: int
    id: str
    packed: bytes | None = None
    """Its content, compressed, if a patch may need it."""
    size: int = 0


class Rule(NamedTuple):
    """A line of an ignore file. pathspec loses a `!*/` to an earlier `*`, so it is not used."""

    parts: list[str]
    only_folders: bool
    ignores: bool


class Ignores:
    """Git's rules for new files: the nearest list decides, and a folder takes all that it holds."""

    def __init__(self, excludes: bytes) -> None:
        self._lists: dict[str, list[Rule]] = {}
        self._excludes = _rules(excludes)
        self._folders: dict[str, bool] = {"": False}
        self.repositories: set[str] = set()

    def add(self, folder: str, text: bytes) -> None:
        self._lists[folder] = _rules(text)
        self._folders = {"": False}

    def cover(self, path: str, *, is_folder: bool = False) -> bool:
        folder = posixpath.dirname(path)
        if folder not in self._folders:
            self._folders[folder] = self.cover(folder, is_folder=True)
        if self._folders[folder]:
            return True
        lists = [(each, self._lists[each]) for each in _parents(path) if each in self._lists]
        for each, rules in (*lists, ("", self._excludes)):
            names = path[len(each) :].lstrip("/").split("/")
            for rule in reversed(rules):
                if (is_folder or not rule.only_folders) and _matches(rule.parts, names):
                    return rule.ignores
        return False


class Comparison:
    def __init__(self, base: bytes, limit: int) -> None:
        with tarfile.open(fileobj=io.BytesIO(base)) as archive:
            config, index, excludes = (
                _content(archive, f"./{name}").read()
                for name in ("config", "base-index", "info/exclude")
            )
        self._hash = "sha256" if b"sha256" in config else "sha1"
        self._leased = dict(_read_index(index, hashlib.new(self._hash).digest_size))
        self._ignores = Ignores(excludes)
        self._found: dict[str, File] = {}
        self._room = limit

    def read(self, stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would list them all.
                path = _path(member.name)
                folder, name = posixpath.split(path)
                if name == ".git":
                    self._ignores.repositories.add(folder)
                if member.isdir() or member.isdev() or "/.git/" in f"/{path}/":
                    continue
                wanted = path in self._leased or not self._ignores.cover(path)
                if name == ".gitignore" and member.isfile() and member.size < _LARGEST_RULES:
                    text = _content(archive, member).read()
                    self._ignores.add(folder, text)
                    self._keep(path, member, io.BytesIO(text), len(text))
                elif wanted and member.islnk():
                    self._found[path] = self._found.get(_path(member.linkname), File(0, ""))
                elif wanted and member.issym():
                    target = _encode(member.linkname)
                    self._keep(path, member, io.BytesIO(target), len(target))
                elif wanted:
                    self._keep(path, member, _content(archive, member), member.size)

    def patch(self) -> Iterator[str]:
        tracked = {folder for path in self._leased for folder in _parents(path)}
        strays = self._ignores.repositories - tracked - {""}
        for path in sorted(self._leased.keys() | self._found.keys()):
            old, new = self._leased.get(path), self._found.get(path)
            if not old and (self._ignores.cover(path) or not strays.isdisjoint(_parents(path))):
                continue
            if old and new and (old.mode == _LINK) != (new.mode == _LINK):
                yield from (*_section(path, old, None), *_section(path, None, new))
            elif not (old and new and old[:2] == new[:2]):
                yield from _section(path, old, new)

    def _keep(self, path: str, member: tarfile.TarInfo, content: IO[bytes], size: int) -> None:
        digest, pieces = hashlib.new(self._hash, b"blob %d\0" % size), []
        while piece := content.read(1 << 20):
            digest.update(piece)
            if size <= _LARGEST_FILE:
                pieces.append(piece)
        mode = _LINK if member.issym() else _EXECUTABLE if member.mode & 0o100 else _PLAIN
        file, old = File(mode, digest.hexdigest()), self._leased.get(path)
        if size <= _LARGEST_FILE and not (old and old[:2] == file[:2]):
            packed = zlib.compress(b"".join(pieces), 1)
            self._room -= len(packed)
            if self._room < 0:
                raise GaveUp("the changes are past the limit of a diff")
            file = File(mode, file.id, packed, size)
        self._found[path] = file


def _section(path: str, old: File | None, new: File | None) -> Iterator[str]:
    name = "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in _encode(path)
    )
    quote = '"' * (name != path or " " in path)
    yield f"diff --git {quote}a/{name}{quote} {quote}b/{name}{quote}\n"
    if old and new:
        if old.mode != new.mode:
            yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
        if old.id == new.id:
            return
    elif only := old or new:
        yield f"{'deleted' if old else 'new'} file mode {only.mode:o}\n"
    packed = new.packed if new else zlib.compress(b"")
    if packed is None:
        raise GaveUp(f"{name} is too large, or a hard link to a file that is not in the diff")
    ids = [each.id if each else "" for each in (old, new)]
    width = max(map(len, ids))
    mode = f" {new.mode:o}" if old and new and old.mode == new.mode else ""
    yield f"index {ids[0]:0>{width}}..{ids[1]:0>{width}}{mode}\n"
    yield f"GIT binary patch\nliteral {new.size if new else 0}\n"
    for start in range(0, len(packed), 52):
        line = packed[start : start + 52]
        length = chr(len(line) + (64 if len(line) <= 26 else 70))
        yield f"{length}{base64.b85encode(line, pad=True).decode()}\n"
    yield "\n"


def _read_index(index: bytes, id_size: int) -> Iterator[tuple[str, File]]:
    """Version 2 of git's index, which is what `capture_base.sh` writes."""
    start = 12
    for _ in range(int.from_bytes(index[8:12])):
        name_start = start + 42 + id_size
        end = index.index(b"\0", name_start)
        mode, blob = index[start + 24 : start + 28], index[start + 40 : name_start - 2]
        name = index[name_start:end].decode(errors="surrogateescape")
        yield name, File(int.from_bytes(mode), blob.hex())
        start += (end - start + 8) // 8 * 8


def _rules(text: bytes) -> list[Rule]:
    rules = []
    for line in text.decode("utf-8-sig", errors="surrogateescape").splitlines():
        pattern = re.sub(r"(?<!\\) +$", "", line).removeprefix("!").replace("[^", "[!")
        if pattern and not line.startswith("#"):
            pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), pattern)
            anywhere = [] if "/" in pattern.rstrip("/") else ["**"]
            parts = anywhere + pattern.strip("/").split("/")
            rules.append(Rule(parts, pattern.endswith("/"), not line.startswith("!")))
    return rules


def _matches(parts: list[str], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return len(parts) == 1 or any(_matches(parts[1:], names[n:]) for n in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _matches(parts[1:], names[1:])


def _content(archive: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    return archive.extractfile(member) or io.BytesIO()


def _path(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _parents(path: str) -> Iterator[str]:
    while path:
        yield (path := posixpath.dirname(path))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def main(base_size: int, limit: int) -> None:
    # A limit on work, not on time, so that a busy machine does not change the result.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 5))
    source = sys.stdin.buffer
    comparison = Comparison(source.read(base_size), limit * 3 // 4)
    try:
        if source.peek(1):  # type: ignore[union-attr]  # With no tree, every file is deleted.
            comparison.read(source)
        sys.stdout.write("".join(comparison.patch()))
    except (GaveUp, tarfile.TarError, RecursionError) as error:
        print(error, file=sys.stderr)
        sys.exit(GAVE_UP)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
