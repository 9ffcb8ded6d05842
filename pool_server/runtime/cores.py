"""Makes a container see as many cores as it may use. Programs start a thread for each they see."""

import re
from collections.abc import Sequence

ONLINE = "/sys/devices/system/cpu/online"
"""What `os.cpu_count()` and `getconf` read. They ignore a process's affinity."""
CPUINFO = "/proc/cpuinfo"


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


def views(cores: Sequence[int], cpuinfo: str = "") -> dict[str, str]:
    """The files to lay over the kernel's, by path. `cpuinfo` is the machine's, where known."""
    found = {ONLINE: as_list(cores) + "\n"}
    kept = [
        block
        for block in cpuinfo.split("\n\n")
        if not (named := re.match(r"processor\s*: (\d+)", block)) or int(named[1]) in cores
    ]
    return found | {CPUINFO: "\n\n".join(kept)} if cpuinfo else found
