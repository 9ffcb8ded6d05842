"""What can be read from an evaluation's log without a test parser."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from pool_protocol.verifiers.script import (
    END_MARKER,
    START_MARKER,
    STATUS_MARKER,
    STDERR_MARKER,
    UNBUILT_MARKER,
)

TAIL_BYTES = 32 << 10
_STATUS = re.compile(rb": (-?\d{1,9})")


@dataclass(frozen=True, slots=True)
class LogSummary:
    tail: str
    """The end of the test run: the part between the markers, where the log has them."""
    test_status: int | None
    unbuilt: bool = False
    """Whether the last step before the tests failed. The tail then reaches back to its errors."""


def summarize(path: Path, marked: bool) -> LogSummary:
    if path.stat().st_size == 0:
        return LogSummary("", None)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        start, end, status = 0, len(log), None
        if marked and (opened := log.find(START_MARKER.encode())) >= 0:
            start = log.find(b"\n", opened) + 1
            # The last marks are the script's own: the tests can only print theirs earlier.
            closed = log.rfind(END_MARKER.encode(), start)
            if closed >= 0:
                end = _before_our_lines(log, start, closed)
                recorded = log.rfind(STATUS_MARKER.encode(), closed)
                if recorded >= 0 and (found := _STATUS.match(log, recorded + len(STATUS_MARKER))):
                    status = int(found[1])
                    del found  # It holds the map open.
        unbuilt = marked and log.find(f"{UNBUILT_MARKER}\n".encode()) >= 0
        tail = log[max(0 if unbuilt else start, end - TAIL_BYTES) : end]
    return LogSummary(tail.decode(errors="ignore"), status, unbuilt)


def streams(path: Path) -> tuple[slice, slice]:
    """Where the tests' stdout and stderr lie. A log without markers is all stdout."""
    if path.stat().st_size == 0:
        return slice(0, 0), slice(0, 0)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        start, end = 0, len(log)
        if (opened := log.find(START_MARKER.encode())) >= 0:
            start = log.find(b"\n", opened) + 1
        if (closed := log.rfind(END_MARKER.encode(), start)) >= 0:
            end = closed
        if (between := log.rfind(line := f"{STDERR_MARKER}\n".encode(), start, end)) < 0:
            return slice(start, end), slice(end, end)
        return slice(start, between), slice(between + len(line), end)


def _before_our_lines(log: mmap.mmap, start: int, end_marker: int) -> int:
    saved = log.find(b"+ SWEBENCH_TEST_EXIT_CODE=", max(start, end_marker - 200), end_marker)
    return saved if saved >= 0 else max(start, log.rfind(b"\n", start, end_marker) + 1)
