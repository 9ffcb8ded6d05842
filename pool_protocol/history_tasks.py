"""Tells a Harbor task whose work is in git's history from one whose history gives its fix away."""

import re
from pathlib import Path

from pool_protocol.verifiers.script import reads_history

_LONGEST_SCRIPT, _LONGEST_LINE = 1 << 20, 1000
_QUOTED_PATCH = re.compile(r"^diff --git .*?(?=^\w+\r?$|\Z)", re.MULTILINE | re.DOTALL)
_GAP = r"""["',\s]+"""  # Between the words of a shell's command, or of a list in Python.
_REACHES_OTHER_COMMITS = re.compile(
    rf"^[^#]*(?<![\w.-])git{_GAP}(?:-[Cc]{_GAP}[^\s,]+{_GAP}|--[^\s,]+{_GAP})*"
    r"(?:(?:reflog|fsck|log|show|merge|cherry-pick|rebase|stash|branch|cat-file|rev-list|bisect"
    r"|filter-branch|filter-repo|for-each-ref|tag|fetch|pull|push|bundle)\b"
    rf"|(?:checkout|switch|reset)(?:{_GAP}-[\w][\w-]*|{_GAP}--\w[\w-]*)*{_GAP}(?!HEAD(?![@~^]))[\w$])"
)


def is_about_history(task: Path) -> bool:
    """Whether its solution looks at other commits, or its tests take their files from one."""
    parts = [task, *task.glob("steps/*")]
    solutions = (path for part in parts for path in part.glob("solution/**/*"))
    return any(_uses_history(_script(path)) for path in solutions) or any(
        reads_history(_script(part / "tests/test.sh")) for part in parts
    )


def _uses_history(solution: str) -> bool:
    lines = _QUOTED_PATCH.sub("", solution).splitlines()
    return any(_REACHES_OTHER_COMMITS.search(line[:_LONGEST_LINE]) for line in lines)


def _script(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _LONGEST_SCRIPT:
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")
