"""Puts mini-swe-agent's SWE-bench runner on a pool. It is internal to `swe-pool mini`.

The runner gives no image to a class that it does not know, never cleans up, and records any error
as an empty patch. It has no hooks, so two of its module's names are replaced while it runs.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pool_client.mini import PoolEnvironment
from pool_protocol.errors import PoolError
from pool_tasks.families import read_task

_QUEUE_WAIT = 24 * 3600


class _Episode(threading.local):
    row: dict[str, Any]
    environment: PoolEnvironment | None
    fault: Exception | None


@contextlib.contextmanager
def on_pool(runner: Any, url: str, dataset: str) -> Iterator[dict[str, str]]:
    """`runner` is the module. Gives the instances that the pool failed, with the reasons."""
    process_instance, get_environment = runner.process_instance, runner.get_environment
    episode, faults = _Episode(), dict[str, str]()

    def lease(config: dict[str, Any]) -> PoolEnvironment:
        try:
            task = read_task(episode.row, dataset=dataset)
            ours = {"url": url, "image": task.image, "instance_id": task.instance_id}
            episode.environment = PoolEnvironment(**{"wait": _QUEUE_WAIT, **config, **ours})
        except (PoolError, ValueError) as error:
            episode.fault = error
            raise
        return episode.environment

    def process(row: dict[str, Any], output: Path, *rest: Any) -> None:
        episode.row, episode.environment, episode.fault = row, None, None
        try:
            process_instance(row, output, *rest)
        finally:
            settle(row["instance_id"], output)

    def settle(instance_id: str, output: Path) -> None:
        environment = episode.environment
        # First, since the cleanup waits for a pool that is down, and a kill may come meanwhile.
        if fault := environment.fault if environment else episode.fault:
            faults[instance_id] = str(fault)
            runner.remove_from_preds_file(output / "preds.json", instance_id)
        if environment:
            environment.cleanup()

    runner.process_instance, runner.get_environment = process, lease
    try:
        yield faults
    finally:
        runner.process_instance, runner.get_environment = process_instance, get_environment
