"""Which runtime a pool uses when `--runtime` does not say."""

import contextlib
import grp
import os
import shutil
from pathlib import Path

from docker.context.config import get_current_context_name

from pool_server.runtime.docker.finding import usable_socket

_NOTE = "runtime"


def choose(docker_host: str | None, state_dir: Path) -> tuple[str, str]:
    """The runtime, and why. Whether an engine answers just now plays no part."""
    with contextlib.suppress(OSError, RuntimeError):
        last = (state_dir.expanduser() / _NOTE).read_text(errors="replace").strip()
        if last in ("docker", "rootless", "kubernetes"):
            return last, "this pool ran on it before"
    return _by_the_machine(docker_host)


def for_a_new_pool() -> str:
    """What a pool with no flags and no state would choose."""
    named = os.environ.get("SWE_POOL_RUNTIME")
    return named or _by_the_machine(os.environ.get("SWE_POOL_DOCKER_HOST"))[0]


def _by_the_machine(docker_host: str | None) -> tuple[str, str]:
    if docker_host or os.environ.get("DOCKER_HOST") or _has_context():
        return "docker", "an engine is named"
    if usable_socket() or (shutil.which("dockerd") and _may_use_docker()):
        return "docker", "this machine has Docker"
    return "rootless", "this machine has no Docker that this user may use"


def remember(runtime: str, state_dir: Path) -> None:
    with contextlib.suppress(OSError):  # A full disk must not keep the pool from starting.
        (state_dir / _NOTE).write_text(f"{runtime}\n")


def _has_context() -> bool:
    return (os.environ.get("DOCKER_CONTEXT") or get_current_context_name()) != "default"


def _may_use_docker() -> bool:
    with contextlib.suppress(KeyError):
        if grp.getgrnam("docker").gr_gid in os.getgroups():
            return True
    return os.geteuid() == 0


if __name__ == "__main__":
    print(for_a_new_pool())
