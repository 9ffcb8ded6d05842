"""The demo from start to finish."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from eval_scripts.demo import report
from eval_scripts.demo.archive import demo_archive
from eval_scripts.demo.episodes import AGENTS, Episode, play_all
from eval_scripts.demo.image import DemoImage, demo_image
from eval_scripts.demo.signals import cancelling, interruptible_once, uninterrupted
from eval_scripts.local_pool import configured_url, own_pool, runtime_of
from pool_client import ImageNotFound, PoolError, RegistryUnavailable, SyncPool

# Room for each agent's container and for its evaluation's, on however small a machine.
_FLAGS = ("--eval-network", "none", "--max-containers-per-node", str(2 * len(AGENTS)))


def run_demo(url: str | None, console: Console, *, rootless: bool = False) -> bool:
    """Whether every verdict was the expected one. `rootless` is for a pool of the demo's own."""
    url = configured_url(url)
    if url:
        SyncPool(url).health()
        rootless = runtime_of(url) == "rootless"
    console.print("The task: is_leap calls 1900 a leap year. Hidden tests grade each agent's diff.")
    with interruptible_once(), ExitStack() as made:
        try:
            flags, folder = [*_FLAGS, "--runtime", "rootless" if rootless else "docker"], "."
            if rootless and not url:
                console.print("Using the rootless runtime, which needs no Docker and no root.")
                # /tmp is often in memory, where older kernels can keep no overlay.
                folder = made.enter_context(TemporaryDirectory(prefix="swe-pool-", dir="/var/tmp"))
                flags += ["--archive-dir", folder, "--rootless-dir", f"{folder}/store"]
            with _step(console, "Building the task's image") as done:
                image = made.enter_context(demo_archive(Path(folder)) if rootless else demo_image())
                done.append(f"Built the task's image from {image.origin}")
            if not url:
                with _step(console, "Starting a pool") as done:
                    url = made.enter_context(own_pool(flags))
                    done.append(f"Started a pool at {url}")
            with _step(console, f"Running {len(AGENTS)} episodes") as done:
                episodes = asyncio.run(_play(url, image))
                done.append(f"Warmed {len(AGENTS)} containers and ran an episode in each, at once")
            console.print(report.table(episodes))
        except KeyboardInterrupt:
            console.print("Interrupted. Cleaning up.")
            raise
        with uninterrupted(), _step(console, "Cleaning up") as done:
            made.close()
            done.append("Removed all that the demo made")
    surprises = [episode for episode in episodes if not episode.as_expected]
    for episode in surprises:
        console.print(report.surprise(episode))
    if not surprises:
        console.print(f"All {len(episodes)} verdicts are as expected.", style="bold green")
    return not surprises


async def _play(url: str, image: DemoImage) -> list[Episode]:
    try:
        # A cancellation lets each episode release its lease; an exception at any line would not.
        with cancelling():
            return await play_all(url, image.name, image.setup)
    except (ImageNotFound, RegistryUnavailable) as error:
        raise PoolError(
            f"the pool cannot see the image {image.name}, so it runs on another engine. "
            "Set DOCKER_HOST to that engine, or leave out --url and SWE_ENV_SERVER_URL"
        ) from error


@contextmanager
def _step(console: Console, doing: str) -> Iterator[list[str]]:
    """Show a spinner, and then the words that the block adds to the list, with its time."""
    done: list[str] = []
    began = time.perf_counter()
    with console.status(doing):
        yield done
    took = report.duration(time.perf_counter() - began)
    console.print(f"{' '.join(done)} [dim]({took})[/]")
