"""Limits, by whichever controllers of cgroup v1 or v2 are delegated to this user. It blocks."""

import contextlib
import errno
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from pool_server.runtime import ContainerSpec

MOUNT = Path("/sys/fs/cgroup")
_CONTROLLERS = ("memory", "pids", "cpu", "cpuacct")
_SERVERS_OWN = "server"
_PERIOD = 100_000
_TRIES_TO_REMOVE = 500

Groups = Mapping[str, str]
"""A container's cgroup, by controller. Under v2 they are all the same."""


class Cgroups:
    def __init__(self, mount: Path = MOUNT, own: Path = Path("/proc/self/cgroup")) -> None:
        self._unified = (mount / "cgroup.controllers").exists()
        rows = (line.split(":", 2) for line in own.read_text().splitlines())
        paths = {name: path.lstrip("/") for _, names, path in rows for name in names.split(",")}
        if self._unified:
            self.parents = _delegated(mount / paths.get("", ""))
        else:
            found = {name: mount / name / paths[name] for name in _CONTROLLERS if name in paths}
            self.parents = {
                name: path.resolve() for name, path in found.items() if os.access(path, os.W_OK)
            }

    def of(self, name: str) -> Groups:
        return {controller: str(parent / name) for controller, parent in self.parents.items()}

    def make(self, groups: Groups, spec: ContainerSpec, pids: int) -> None:
        for folder in set(groups.values()):
            Path(folder).mkdir()
        quota = int(spec.cpus * _PERIOD)
        limits: dict[str, object] = {"pids.max": pids}
        if self._unified:
            limits |= {"memory.max": spec.memory, "memory.swap.max": 0}
            limits |= {"cpu.max": f"{quota} {_PERIOD}"}
        else:
            limits |= {"memory.limit_in_bytes": spec.memory}
            limits |= {"memory.memsw.limit_in_bytes": spec.memory, "cpu.cfs_quota_us": quota}
        for file, value in limits.items():
            if folder := groups.get(file.partition(".")[0], ""):
                _limit(Path(folder, file), value)

    def entrances(self, groups: Groups) -> list[str]:
        """A process joins by writing 0 to each. `tasks` spares it a wait for every core."""
        file = "cgroup.procs" if self._unified else "tasks"
        return [f"{folder}/{file}" for folder in sorted(set(groups.values()))]

    def views(self, groups: Groups) -> Iterator[tuple[str, str]]:
        """The cgroups that programs in the container read, and where they look for each."""
        if self._unified:
            yield from ((folder, str(MOUNT)) for folder in set(groups.values()))
        else:
            read = [name for name in ("memory", "cpuacct") if name in groups]
            yield from ((groups[name], str(MOUNT / name)) for name in read)


def oom_kills(groups: Groups) -> int:
    for file in ("memory.events", "memory.oom_control") if "memory" in groups else ():
        with contextlib.suppress(OSError):
            found = re.search(r"^oom_kill (\d+)", Path(groups["memory"], file).read_text(), re.M)
            return int(found[1]) if found else 0
    return 0


def remove(groups: Groups) -> None:
    """A cgroup stays busy for a moment after its last process has ended."""
    for folder in set(groups.values()):
        for tries_left in reversed(range(_TRIES_TO_REMOVE)):
            try:
                Path(folder).rmdir()
            except FileNotFoundError:
                pass
            except OSError as error:
                if error.errno != errno.EBUSY or not tries_left:
                    raise
                time.sleep(0.01)
                continue
            break


def _limit(file: Path, value: object) -> None:
    if "sw" in file.name and not file.exists():  # The kernel does not account for swap.
        return
    try:
        file.write_bytes(str(value).encode())
    except OSError as error:
        # Under v1 no quota may be above its parent's, which then holds in its place.
        if (file.name, error.errno) != ("cpu.cfs_quota_us", errno.EINVAL):
            raise


def _delegated(own: Path) -> dict[str, Path]:
    """Under v2 a cgroup with processes cannot limit its children, so those move down a level."""
    parent = own.parent if own.name == _SERVERS_OWN else own
    control = parent / "cgroup.subtree_control"
    try:
        offered = (parent / "cgroup.controllers").read_text().split()
        wanted = [name for name in _CONTROLLERS if name in offered]
        if not (wanted and os.access(control, os.W_OK)):
            return {}
        if not set(wanted) <= set(control.read_text().split()):
            (parent / _SERVERS_OWN).mkdir(exist_ok=True)
            is_the_machines_root = not (parent / "cgroup.type").exists()
            for pid in (
                () if is_the_machines_root else (parent / "cgroup.procs").read_text().split()
            ):
                with contextlib.suppress(ProcessLookupError):
                    (parent / _SERVERS_OWN / "cgroup.procs").write_text(pid)
            control.write_text(" ".join(f"+{name}" for name in wanted))
    except OSError:
        return {}
    return dict.fromkeys(wanted, parent)
