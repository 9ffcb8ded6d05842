"""Reads pytest's results from the lines of `-rA` or `-v`, with or without colours or xdist."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_STATUS = "(?P<status>PASSED|FAILED|ERROR|XFAIL|XPASS|SKIPPED)"
# Parameters may hold anything, so they end at the first bracket that the rest can follow.
_NAME = r"(?P<name>[^\s\[][^\[]*?::[^\s\[]+(?:\[.*?\])?)"
_LINES = (
    re.compile(rf"(?:\[gw\d+\] (?:\[[ \d%/]+\] )?)?{_STATUS} {_NAME}(?: - .*| [^\]]*)?"),
    re.compile(rf"{_NAME}(?: <- \S+)? {_STATUS}(?: \(.*\))?(?: +\[[ \d%/]+\]| +[\d.]+\w?s)?"),
)
_VERBOSE = (
    re.compile(rf"\[gw\d+\] (?:\[[ \d%/]+\] )?{_STATUS} (?P<name>\S+)"),
    re.compile(rf"(?P<name>\S+)\s+{_STATUS}"),
)
_LONGEST_LINE = 4096
_COUNTED = re.compile(r"\b[1-9]\d{0,9} passed\b.{0,200} in [\d.]+ ?s")


def read_pytest(log: str) -> dict[str, str]:
    """Each test's status. A failure stands, whatever a later line says."""
    statuses: dict[str, str] = {}
    for line in _COLOUR.sub("", log).splitlines():
        if len(line) > _LONGEST_LINE or not re.search(_STATUS, line):
            continue
        found = _LINES[0].fullmatch(line.rstrip()) or _LINES[1].fullmatch(line.rstrip())
        if found and statuses.get(found["name"]) not in ("FAILED", "ERROR"):
            statuses[found["name"]] = found["status"].replace("XPASS", "PASSED")
    return statuses


def read_verbose(log: str) -> dict[str, str]:
    """As SWE-smith's lists were made: a name has no spaces, and anything may follow its status."""
    lines = (_VERBOSE[0].match(line) or _VERBOSE[1].match(line) for line in log.split("\n"))
    return {found["name"]: found["status"] for found in lines if found}


def advice(log: str) -> str:
    """For a log in which the parser found no listed test."""
    if not _COUNTED.search(_COLOUR.sub("", log)):
        return ""
    if "PASSED" in read_pytest(log).values():
        return ". Compare the listed names with the log, or leave log_parser out"
    return ". pytest counted its passes but did not name them: add -rA to the test command"
