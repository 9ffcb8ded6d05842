"""`--processes N`: one Python process can use one core, so a big machine runs several.

They are the parts of a cluster, on one machine: N pools, each with a share of it, and N gateways
that listen on one port. The kernel spreads the connections.
"""

import multiprocessing
import multiprocessing.connection
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from pool_protocol.errors import PoolError
from pool_server.config.settings import Settings


def pools_of(settings: Settings) -> Iterator[Settings]:
    count = settings.processes
    # A gateway comes from an address that --allow-from may not list.
    token = settings.token or (SecretStr(secrets.token_hex(32)) if settings.allow_from else None)
    for place in range(count):
        own: dict[str, Any] = {
            "port": settings.port + 1 + place,
            "token": token,
            "processes": 1,
            "max_containers_per_node": (settings.max_containers_per_node + place) // count,
            "disk_budget": settings.disk_budget and settings.disk_budget // count,
        }
        if place:  # The first takes over whatever a single process has left.
            own["state_dir"] = settings.state_dir / f"process-{place + 1}"
            own["pool_name"] = settings.pool_name and f"{settings.pool_name[:58]}-{place + 1}"
        yield settings.model_copy(update=own)


def gateway_to(pools: list[Settings], settings: Settings) -> Settings:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    host = f"[{host}]" if ":" in host else host
    urls = [f"http://{host}:{pool.port}" for pool in pools]
    fields = settings.model_dump()
    fields.update(exec_server_urls=urls, node_token=pools[0].token)
    return Settings.model_construct({"grace"}, **fields)


def run_split(settings: Settings, run: Callable[[Settings], int]) -> int:
    """If one process ends, all do, so that whatever restarts a server restarts them together."""
    cores, count = sorted(os.sched_getaffinity(0)), settings.processes
    pools = [] if settings.exec_server_urls else list(pools_of(settings))
    if not settings.port or count > min(len(cores), settings.max_containers_per_node):
        raise PoolError(
            "--processes: it needs a --port other than 0, and a core and a slot for each process"
        )
    children: list[BaseProcess] = []

    def start(part: Settings, ready: Path, own_cores: list[int]) -> None:
        def main() -> None:
            os.sched_setaffinity(0, own_cores)  # A pool runs as many scripts as it sees cores.
            sys.exit(run(part.model_copy(update={"url_file": ready, "exit_with_stdin": False})))

        children.append(child := multiprocessing.get_context("fork").Process(target=main))
        child.start()

    def all_serve(files: list[Path]) -> bool:
        while all(child.is_alive() for child in children):
            if all(map(Path.exists, files)):
                return True
            time.sleep(0.02)
        return False

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, str(place)) for place in range(len(pools) + count)]
            for place, pool in enumerate(pools):
                share = cores[place * len(cores) // count : (place + 1) * len(cores) // count]
                start(pool, files[place], share)
            if not all_serve(files[: len(pools)]):
                return 1
            for file in files[len(pools) :]:
                start(gateway_to(pools, settings) if pools else settings, file, cores)
            if not all_serve(files):
                return 1
            if settings.url_file:
                publish_url(settings.url_file, files[-1].read_text().strip())
        ends = [child.sentinel for child in children]
        while multiprocessing.connection.wait([*ends, *[0] * settings.exit_with_stdin]) == [0]:
            if not os.read(0, 4096):
                return 0
        return 1
    except KeyboardInterrupt:
        return 0
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for child in children:
            child.terminate()
        for child in children:
            child.join()


def publish_url(path: Path, url: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_text(f"{url}\n")
        draft.replace(path)
    except OSError as error:
        raise PoolError(f"--url-file: cannot write {path}: {error.strerror}") from error
