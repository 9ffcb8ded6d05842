"""Tests that start a browser's sandbox need SYS_ADMIN, which the official harness always gives."""

from pathlib import Path

CURE = (
    "the task's tests start a sandbox, as browsers do, and the container may not make one. Serve "
    "with --cap-add SYS_ADMIN, on a host that allows user namespaces"
)
_COMPLAINTS = (
    b"No usable sandbox!",  # Chromium, Electron and Qt WebEngine
    b"Failed to move to new namespace",
    b"The setuid sandbox is not running as root",
    b"bwrap: No permissions to creat",  # WebKit
    b"bwrap: Creating new namespace failed",
    b"unshare failed: Operation not permitted",
)
_OVERLAP = max(map(len, _COMPLAINTS))


def shows_a_denied_sandbox(log: Path) -> bool:
    """A patch can print the same words, so only a run without it is proof. It reads the file."""
    text = b""
    with log.open("rb") as file:
        while more := file.read(1 << 20):
            text = text[-_OVERLAP:] + more
            if any(complaint in text for complaint in _COMPLAINTS):
                return True
    return False
