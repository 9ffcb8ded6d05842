"""What this user's containers can and cannot have, for `doctor` and for the server's log."""

import os
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_server.runtime.rootless.host import Host, complaint, in_thread, run
from pool_server.runtime.rootless.launcher import Launcher
from pool_server.runtime.rootless.network import Networks

_DELEGATE = "Delegate a cgroup, as by: systemd-run --user --scope -p Delegate=yes swe-pool serve"
_TRIAL = """
set -e
mkdir -p "$3"/lower/folder "$3"/upper "$3"/work "$3"/root
cd "$3"
"$1" -nci -t overlay -o userxattr,volatile,lowerdir=lower,upperdir=upper,workdir=work overlay root
rmdir root/folder
mkdir root/folder
"$2" --unshare-pid --unshare-net --ro-bind / / --proc /proc --size 4096 --tmpfs /dev true
"""


class Feature(NamedTuple):
    name: str
    state: str
    cure: str = ""
    """Empty if it can be had."""


def features(host: Host, launcher: Launcher, networks: Networks) -> Iterator[Feature]:
    """It blocks."""
    controllers = launcher.cgroups.parents
    for name, field, instead in (
        ("memory", "memory", "Short of memory, the kernel ends a lease's process first"),
        ("cpu", "cpus", "Leases keep to their cores, at a lower priority than the server"),
    ):
        if name in controllers:
            yield Feature(name, f"limited, below the cgroup {controllers[name]}")
        else:
            why = f"this user may write to no cgroup with the {name} controller"
            state = f"not limited, and a request with `{field}` is refused: {why}. {instead}"
            yield Feature(name, state, _DELEGATE)
    if launcher.limits_processes:
        yield Feature("processes", f"limited by {'cgroup' if 'pids' in controllers else 'rlimit'}")
    else:
        why = "an rlimit does not hold root" if os.geteuid() == 0 else "Linux is older than 5.14"
        yield Feature("processes", f"not limited: there is no pids cgroup, and {why}", _DELEGATE)
    if host.why_one_id:
        state = "a container has one, so `user` for another is refused, and chown to one fails"
        cure = "Ask for 65,536 ids in /etc/subuid and /etc/subgid, and for newuidmap."
        yield Feature("users", f"{state} ({host.why_one_id})", cure)
    else:
        yield Feature("users", "a container has many, by this user's subordinate ids")
    try:
        networks.require()
    except BadRequest as error:
        state, _, cure = str(error).removeprefix("network: ").partition(". ")
        yield Feature("networks", state, cure)
    else:
        yield Feature("networks", "`none`, and by slirp4netns `public` and allow lists")


async def try_a_container(host: Host) -> None:
    """An overlay and a sandbox, which need no image."""
    folder = host.folder / "scratch" / secrets.token_hex(8)
    try:
        script = ["/bin/sh", "-c", _TRIAL, "sh", host.mount, host.bwrap, folder]
        if (done := await run([*host.as_root, *script], 60)).returncode:
            raise EngineUnavailable(
                f"a trial container failed: {complaint(done)}. It needs Linux 5.11, bubblewrap "
                "0.7, and --rootless-dir on a local disk with ext4, XFS, btrfs or the like"
            )
    finally:
        await in_thread(host.discard, folder)
