"""The patch that undoes another."""

import re

_HUNK = re.compile(r"@@ -(\d+(?:,(\d+))?) \+(\d+(?:,(\d+))?) @@(.*)", re.DOTALL)
_ADDED_THEN_REMOVED = re.compile(r"^((?:\+.*\n)+(?:\\.*\n)?)((?:-.*\n)+(?:\\.*\n)?)", re.MULTILINE)
_OTHER_SIGN = {"+": "-", "-": "+"}
_HEADERS = [
    (re.compile(pattern, re.MULTILINE), swapped)
    for pattern, swapped in (
        (r'^diff --git ("?)a/(.+) ("?)b/(.+)', r"diff --git \3a/\4 \1b/\2"),
        (r"^index (\w+)\.\.(\w+)", r"index \2..\1"),
        (r"^(old mode |rename from )(.+)\n(new mode |rename to )(.+)", r"\1\4\n\3\2"),
        (r"^--- (.+)\n\+\+\+ (.+)", r"--- \2\n+++ \1"),
        (r'^--- ("?)b/', r"--- \1a/"),
        (r'^\+\+\+ ("?)a/', r"+++ \1b/"),
        (r"^(GIT binary patch\n)((?:.+\n)+\n)((?:literal|delta) (?:.+\n)+)\n?", r"\1\3\n\2"),
    )
]


def reverse(patch: str) -> str:
    """Hunks are counted out, since their lines may look like headers."""
    lines = iter(re.findall(r".*\n", patch.removesuffix("\n") + "\n"))
    parts, header = list[str](), ""
    for line in lines:
        if line.startswith("\\") and parts and not header:  # No newline at the end of the file.
            parts[-1] += line
        elif hunk := _HUNK.match(line):
            body, old, new = [], int(hunk[2] or 1), int(hunk[4] or 1)
            while (old > 0 or new > 0) and (each := next(lines, "")):
                old, new = old - (each[0] not in "+\\"), new - (each[0] not in "-\\")
                body.append(_OTHER_SIGN.get(each[0], each[0]) + each[1:])
            parts += [f"{_swapped(header)}@@ -{hunk[3]} +{hunk[1]} @@{hunk[5]}", "".join(body)]
            header = ""
        else:
            header += line
    parts[1::2] = [_ADDED_THEN_REMOVED.sub(r"\2\1", body) for body in parts[1::2]]
    return "".join(parts) + _swapped(header)


def _swapped(header: str) -> str:
    for pattern, swapped in _HEADERS:
        header = pattern.sub(swapped, header)
    return re.sub(
        r"(?m)^(?:(new)|deleted)(?= file mode )", lambda was: "deleted" if was[1] else "new", header
    )
