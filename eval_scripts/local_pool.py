"""The pool that a command works with: the one it is pointed at, or else one of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from pool_client import EngineUnavailable, PoolError, SyncPool

_START_TIMEOUT = 90.0
_STOP_TIMEOUT = 120.0

# These describe a standing pool. A second one under its name would remove its containers.
_NOT_INHERITED = {
    "SWE_POOL_ALLOW_FROM",
    "SWE_POOL_EXEC_SERVER_URLS",
    "SWE_POOL_POOL_NAME",
    "SWE_POOL_TASKS",
}
# Its only caller is its operator, so a task gets the limits that it states.
_NO_CEILINGS = {"SWE_POOL_MAX_MEMORY": "1t", "SWE_POOL_MAX_CPUS": "1024"}


def configured_url(url: str | None = None) -> str | None:
    """The pool that the user has named, if any."""
    return url or os.environ.get("SWE_ENV_SERVER_URL") or None


def pool_url(url: str | None = None, flags: Sequence[str] = ()) -> AbstractContextManager[str]:
    """Give `url` or SWE_ENV_SERVER_URL. With neither, run `own_pool(flags)` for the block."""
    return nullcontext(named) if (named := configured_url(url)) else own_pool(flags)


@contextmanager
def own_pool(flags: Sequence[str] = ()) -> Iterator[str]:
    """Run a pool on loopback for the block, give its URL, and then remove all that it made.

    `flags` are those of `swe-pool serve`, with any path absolute: the pool runs in an empty
    folder, where it finds no `.env`. It also ends, and cleans up, if this process is killed.
    """
    with tempfile.TemporaryDirectory(prefix="swe-pool-", ignore_cleanup_errors=True) as folder:
        server = _start(Path(folder), flags)
        try:
            url = _wait_until_ready(server, Path(folder))
            if "--runtime" not in flags and runtime_of(url) == "rootless":
                print("Using the rootless runtime, which needs no Docker.", file=sys.stderr)
            yield url
        finally:
            _stop(server)


def runtime_of(url: str) -> str:
    """Behind a gateway, that of its first node."""
    defaults = SyncPool(url).request("GET", "/defaults")["defaults"]
    return str(defaults[0].get("runtime")) if defaults else ""


def _start(folder: Path, flags: Sequence[str]) -> subprocess.Popen[bytes]:
    environment = _NO_CEILINGS | {
        name: value for name, value in os.environ.items() if name.upper() not in _NOT_INHERITED
    }
    environment.setdefault("SWE_POOL_ARCHIVE_DIR", str(Path.cwd()))
    # The pool must find the packages that we found, though it runs in another folder.
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    command = [sys.executable, "-m", "pool_server", "--host", "127.0.0.1", "--port", "0"]
    command += ["--state-dir", str(folder / "state"), "--url-file", str(folder / "url")]
    command += [
        "--on-exit",
        "remove",
        "--grace",
        "0",
        "--exit-with-stdin",
        "--allow-builds",
        *flags,
    ]
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            # Ctrl-C reaches only us, so the pool is still there while we release our leases.
            start_new_session=True,
        )


def _wait_until_ready(server: subprocess.Popen[bytes], folder: Path) -> str:
    deadline = time.monotonic() + _START_TIMEOUT
    while not (folder / "url").exists():
        if server.poll() is not None:
            raise PoolError(f"could not start a pool: {_log_tail(folder / 'log')}")
        if time.monotonic() > deadline:
            raise PoolError(
                f"a pool did not start in {_START_TIMEOUT:.0f} s: {_log_tail(folder / 'log')}"
            )
        time.sleep(0.02)
    url = (folder / "url").read_text().strip()
    try:
        SyncPool(url).health()
    except EngineUnavailable as error:
        # The pool's own advice names a flag that only `swe-pool serve` has.
        cause = str(error).partition(": start it")[0].rstrip(".")
        raise EngineUnavailable(
            f"{cause}. Start Docker, set DOCKER_HOST to an engine that runs, "
            "or name a running pool with --url"
        ) from None
    return url


def _log_tail(log: Path) -> str:
    """The end of a pool's output, without the routine lines of its log."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8192))
        lines = file.read().decode(errors="replace").splitlines()
    words = []
    for line in lines:
        try:
            entry = json.loads(line)
            if entry["level"] not in ("debug", "info"):
                words.append(": ".join(str(entry[k]) for k in ("event", "error") if k in entry))
        except (ValueError, LookupError, TypeError):
            words.append(line)
    return "\n".join(words[-10:]).strip() or "it printed no reason"


def _stop(server: subprocess.Popen[bytes]) -> None:
    assert server.stdin is not None
    server.terminate()
    try:
        server.wait(_STOP_TIMEOUT)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
    finally:
        server.stdin.close()
