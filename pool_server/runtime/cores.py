"""Makes a container see as many cores as it may use. Programs start a thread for each they see."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

ONLINE = "/sys/devices/system/cpu/online"
"""What `os.cpu_count()` and `getconf` read. They ignore a process's affinity."""
CPUINFO = "/proc/cpuinfo"
STAT = "/proc/stat"
"""What Node's `os.cpus()` counts, by which Jest starts its workers."""
_NAMES_A_CORE = re.compile(r"(?:processor\s*: |cpu)(\d+)")


def window(available: Sequence[int], count: int, start: int) -> list[int]:
    """Windows overlap, so the kernel can move work from a busy one toward an idle one."""
    count = min(count, len(available))
    return sorted(available[(start + step) % len(available)] for step in range(count))


def as_list(cores: Sequence[int]) -> str:
    """In the kernel's form, as in `0-2,7`."""
    firsts = [core for core in cores if core - 1 not in cores]
    lasts = [core for core in cores if core + 1 not in cores]
    return ",".join(
        str(first) if first == last else f"{first}-{last}"
        for first, last in zip(firsts, lasts, strict=True)
    )


def from_list(text: str) -> list[int]:
    spans = (part.split("-") for part in text.strip().split(","))
    return [core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)]


def of_this_machine() -> dict[str, str]:
    """The kernel's files that name every core, by path."""
    return {path: Path(path).read_text() for path in (CPUINFO, STAT) if Path(path).exists()}


def views(cores: Sequence[int], machine: Mapping[str, str] = {}) -> dict[str, str]:
    """The files to lay over the kernel's, by path. `machine` has those that are known."""
    found = {ONLINE: as_list(cores) + "\n"}
    for path, text in machine.items():
        gap = "\n\n" if path == CPUINFO else "\n"
        found[path] = gap.join(
            part
            for part in text.split(gap)
            if not (named := _NAMES_A_CORE.match(part)) or int(named[1]) in cores
        )
    return found
