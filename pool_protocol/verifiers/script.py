"""What an eval script's text says: its markers, and the files of the test patch that it holds."""

import re
from collections.abc import Iterable

START_MARKER = ">>>>> Start Test Output"
END_MARKER = ">>>>> End Test Output"
STATUS_MARKER = ">>>>> Test Exit Code"
STDERR_MARKER = ">>>>> Standard Error"
"""Where a script keeps the tests' two streams apart, the second follows this line."""
UNBUILT_MARKER = ">>>>> The Step Before The Tests Failed"

_PREAMBLE = "#!/bin/bash\nset -uxo pipefail\n"
_STATUS = "SWEBENCH_TEST_EXIT_CODE"
_PRINT_STATUS = f'echo "{STATUS_MARKER}: ${_STATUS}"'
_SAVED_STATUS = re.compile(rf"""\b(\w+)="?\$\?"?[\s;]+(?::|echo) +['"]{END_MARKER}""")
# An empty, binary or deleted file has no "+++" line, yet a change to it makes `git apply` refuse
# the whole test patch. The old tests then run, and they pass without a fix.
_PATCHED_FILE = re.compile(
    r'^(?:\+\+\+ "?b/|(?:rename|copy) (?:from|to) "?)((?:[^\t\r\n"\\]|\\.)+)'
    r'|^diff --git "?a/(.+?)"? "?b/\2"?\r?$',
    re.MULTILINE,
)
_NAMES_A_REVISION = re.compile(
    r"\bgit\b.* (?:checkout|restore|show|cherry-pick|merge|archive)(?: +-[\w-]+)*"
    r"[ =]+(?!HEAD\b)\w[\w/-]*(?:[\s:;]|$)"
)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROLS = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


def reads_history(script: str) -> bool:
    """Whether it may take its tests from a later commit. One that holds a patch has them."""
    lines = (line[:1000] for line in script.splitlines())
    return "diff --git" not in script and any(map(_NAMES_A_REVISION.search, lines))


def has_markers(script: str) -> bool:
    """Whether SWE-bench's markers frame its test command."""
    return START_MARKER in script and END_MARKER in script


def prepare_script(text: str) -> str:
    """The script as the official harness runs it, which also prints its tests' status."""
    text = text.removeprefix("\ufeff")
    # Only a script saved with CRLF throughout: a CR in one of its patches is content.
    if "\r\n" in text and text.count("\r\n") == text.count("\n"):
        text = text.replace("\r\n", "\n")
    if not has_markers(text):
        return text
    # Under `set -e` a failing test, listed or not, would end the script before the end marker.
    text = _surround(text, START_MARKER, f"(($? == 0)) || echo '{UNBUILT_MARKER}'; set +e", None)
    # A script that saves the status itself, as swebench's own do, has reset `$?` by doing so.
    saved = _SAVED_STATUS.search(text)
    text = _surround(text, END_MARKER, f"{_STATUS}=${saved[1] if saved else '?'}", _PRINT_STATUS)
    # The markers reach the log by tracing.
    return _PREAMBLE + text.removeprefix(_PREAMBLE)


def _surround(text: str, marker: str, before: str, after: str | None) -> str:
    """Put commands around the last one that prints `marker`."""
    quoted = rf"""(?<![^\s;&|({{])(?::|echo) +(['"]){re.escape(marker)}\1(?= *(?:$|[;&|)]))"""
    if found := list(re.finditer(quoted, text, re.MULTILINE)):
        start, end = found[-1].span()  # It may share its line with the test command.
    else:
        at = text.rindex(marker)
        start = text.rfind("\n", 0, at) + 1
        end = len(text) if (newline := text.find("\n", at)) < 0 else newline
    commands = "\n".join(filter(None, (before, text[start:end], after)))
    return f"{text[:start]}{{ {commands}\n}}{text[end:]}"


def patched_paths(patches: Iterable[str]) -> set[str]:
    found = (match for patch in patches for match in _PATCHED_FILE.finditer(patch))
    return {_unquoted(match[1] or match[2]) for match in found}


def _unquoted(path: str) -> str:
    """Git writes the unusual bytes of a name as C escapes."""

    def byte(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 8)]) if len(code) == 3 else _CONTROLS.get(code, code)

    return _ESCAPE.sub(byte, path.encode(errors="replace")).decode(errors="surrogateescape")
