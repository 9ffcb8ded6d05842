"""A repository's commits, each split into a fix, its tests, and a way to the code before it."""

import base64
import re
import shlex
import subprocess
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import NamedTuple

from pool_protocol.verifiers.script import patched_paths
from pool_tasks import TaskError

MAX_CARRIED = 16 << 20
"""The most that a row carries of patches, and of code that its image lacks."""
FindTests = Callable[[list[str]], Container[str]]

# Files in the index that the commit lacks are removed, so the image's own are added first.
# Their bytecode would give away the later code.
_CHECK_OUT = """set -eo pipefail
mkdir -p {cwd}
cd {cwd}
[ -e .git ] || git init -q
git add -A
{unpack}git diff --cached --name-only --no-renames -z {parent} -- | while IFS= read -rd '' name; do
    name=./$name && rm -rf "${{name%/*}}/__pycache__"
done
git checkout -qf --detach {parent}
"""
_UNPACK = """base64 -d <<'PACK' | git index-pack --stdin >/dev/null
{pack}PACK
echo {parent} >>"$(git rev-parse --git-path shallow)"
"""


class Unfit(Exception):
    """Why a commit makes no task."""


class Commit(NamedTuple):
    id: str
    parents: list[str]
    message: str
    named: bool
    """Otherwise it came from a range."""


class Repository:
    """Its methods block. It reads only what is committed, and writes nothing."""

    def __init__(self, path: Path) -> None:
        self._path, self._where = path, ["-C", str(path)]
        folder = Path(self._text("rev-parse", "--absolute-git-dir").removesuffix("\n"))
        self._where = ["-C", str(folder), "--git-dir", "."]
        self.name = (folder.parent if folder.name == ".git" else folder).name.removesuffix(".git")

    def commits(self, revisions: Iterable[str]) -> list[Commit]:
        """Each revision is a commit or a range. A range is given oldest first."""
        found = {}
        for revision in revisions:
            named = ".." not in revision
            walk = "--no-walk" if named else "--reverse"
            form = "--format=%x00%H %P%n%B"
            listed = self._text("rev-list", walk, form, "--end-of-options", revision, "--")
            entries = re.split(r"commit \w+\n\0", listed)[1:]
            if not entries:
                raise TaskError(f"{revision} holds no commit. Write a range as OLDER..NEWER")
            for entry in entries:
                ids, _, message = entry.partition("\n")
                own, *parents = ids.split()
                if named or own not in found:
                    found[own] = Commit(own, parents, message.strip(), named)
        return list(found.values())

    def split(self, commit: Commit, find_tests: FindTests) -> tuple[str, str]:
        """The patch of the fix and that of the tests, against the first parent."""
        if not commit.parents:
            raise Unfit("it has no parent")
        if len(commit.parents) > 1 and not commit.named:
            raise Unfit("it is a merge, which counts only if named alone")
        changes = self._changes(commit)
        tests = find_tests(sorted({path for path, _ in changes}))
        fix = "".join(text for path, text in changes if path not in tests)
        test_patch = "".join(text for path, text in changes if path in tests)
        if not test_patch:
            raise Unfit("it changes no test")
        if not fix:
            raise Unfit("it changes only tests")
        return fix, test_patch

    def checkout_script(self, parent: str, cwd: str, in_image: Container[str]) -> str:
        """Puts a container at `parent`. It carries those of its objects that the image lacks."""
        objects = self._git("rev-list", "--objects", "--no-walk", parent).splitlines(True)
        lacking = b"".join(line for line in objects if line.split()[0].decode() not in in_image)
        unpack = ""
        if lacking:
            pack = self._git("pack-objects", "-q", "--stdout", stdin=lacking)
            if len(pack) > MAX_CARRIED:
                raise Unfit(f"the image lacks {len(pack) >> 20} MiB of its code. Put a clone in it")
            unpack = _UNPACK.format(pack=base64.encodebytes(pack).decode(), parent=parent)
        return _CHECK_OUT.format(cwd=shlex.quote(cwd), unpack=unpack, parent=parent)

    def _changes(self, commit: Commit) -> list[tuple[str, str]]:
        def diff(*config: str) -> list[bytes]:
            options = ("-p", "--binary", "--no-renames", commit.parents[0], commit.id)
            patch = self._git("-c", "core.quotePath=true", *config, "diff-tree", *options)
            if len(patch) > MAX_CARRIED:
                raise Unfit(f"its patch is {len(patch) >> 20} MiB")
            return re.split(rb"(?m)^(?=diff --git )", patch)[1:]

        changes = []
        # A row is text, so a file in another encoding goes as a binary patch.
        for plain, binary in zip(diff(), diff("-c", "diff.default.binary=true"), strict=True):
            [path] = patched_paths([plain.partition(b"\n")[0].decode()])
            if re.search(rb"(?m)^(?:index \S+|\w+ file mode) 160000$", plain):
                raise Unfit(f"it changes the submodule {path}")
            if (text := _as_text(plain) or _as_text(binary)) is None:
                raise Unfit(f"{path} is not UTF-8")
            changes.append((path, text))
        return changes

    def _text(self, *arguments: str) -> str:
        return self._git(*arguments).decode(errors="replace")

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            command = ["git", *self._where, *arguments]
            done = subprocess.run(command, input=stdin, capture_output=True)
        except OSError as error:
            raise TaskError(f"git cannot be run: {error.strerror}") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise TaskError(f"{self._path}: {reason}")
        return done.stdout


def _as_text(patch: bytes) -> str | None:
    try:
        return None if b"\0" in patch else patch.decode()
    except UnicodeDecodeError:
        return None
