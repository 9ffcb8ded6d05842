"""The server's process: it listens until it is told to stop."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Sequence

import structlog
import uvloop
from aiohttp import web

from pool_protocol.errors import PoolError
from pool_server import metrics
from pool_server.api.e2b import own_listener
from pool_server.config import node
from pool_server.config.docker import DockerSettings
from pool_server.config.flags import flag, parse_settings
from pool_server.config.settings import Settings
from pool_server.logs import configure_logs
from pool_server.splitting import publish_url, run_split
from pool_tasks import TaskError

log = structlog.get_logger()
_UNREAD_SECONDS = 900


def main(argv: Sequence[str], prog: str) -> int:
    settings = parse_settings(argv, prog)
    _raise_file_limit()

    def complain(error: Exception) -> int:
        print(f"{prog}: error: {error}", file=sys.stderr)
        return 1

    def run(part: Settings) -> int:
        configure_logs(part)
        try:
            uvloop.run(serve(part))
        except (PoolError, TaskError) as error:
            return complain(error)
        return 0

    try:
        return run_split(settings, run) if settings.processes > 1 else run(settings)
    except PoolError as error:
        return complain(error)


async def serve(settings: Settings) -> None:
    stop = _stop_signal(settings)
    # A gateway's calls go on at its nodes, and workers that find no port soon give up.
    brief = settings.exec_server_urls and "grace" not in settings.model_fields_set
    grace = 1 if brief else settings.grace
    # First, so that a server that cannot have the port touches no state and no container.
    with _bind(settings) as listener:
        async with _application(settings) as app:
            runner = web.AppRunner(
                app,
                access_log=None,
                handler_cancellation=True,  # A caller who hangs up leaves the queue.
                # aiohttp waits this long twice: for handlers to end, and again before it cancels.
                shutdown_timeout=max(grace / 2, 0.01),
            )
            await runner.setup()
            async with own_listener(runner):
                lag = asyncio.create_task(metrics.watch_event_loop())
                try:
                    await web.SockSite(runner, listener, backlog=4096).start()
                    host = f"[{settings.host}]" if ":" in settings.host else settings.host
                    url = f"http://{host}:{listener.getsockname()[1]}"
                    gc.freeze()  # Full collections then skip the modules, and pause for less.
                    log.info("serving", url=url)
                    if settings.url_file:
                        await asyncio.to_thread(publish_url, settings.url_file, url)
                    await stop.wait()
                    log.info("stopping")
                finally:
                    lag.cancel()
                    await runner.cleanup()


def _application(settings: Settings) -> contextlib.AbstractAsyncContextManager[web.Application]:
    if settings.exec_server_urls:
        from pool_server.gateway.app import gateway_app

        # Whoever sets one of these counts on it for a verdict or for a container's isolation.
        groups = (node.LeaseSettings, node.ContainerSettings, node.GradingSettings, DockerSettings)
        for_nodes = {"tasks"}.union(*(group.model_fields for group in groups))
        if ignored := sorted(map(flag, settings.model_fields_set & for_nodes)):
            log.warning(f"a gateway runs no containers: set {', '.join(ignored)} on its nodes")
        return gateway_app(settings)
    from pool_server.startup import node_app  # A gateway has no use for the engine's client.

    return node_app(settings)


def _bind(settings: Settings) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if settings.processes > 1:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    if sys.platform == "linux":  # The kernel drops a caller that leaves any reply unread so long.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_SECONDS * 1000)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise PoolError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}): stop what has "
            "that port, or choose with --host and --port"
        ) from error
    return listener


def _stop_signal(settings: Settings) -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)

    def wait_for_end_of_stdin() -> None:
        with contextlib.suppress(OSError):
            while os.read(0, 4096):
                pass
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(stop.set)

    if parent := multiprocessing.parent_process():

        def orphaned() -> None:
            loop.remove_reader(parent.sentinel)
            stop.set()

        loop.add_reader(parent.sentinel, orphaned)
    if settings.exit_with_stdin:
        threading.Thread(target=wait_for_end_of_stdin, daemon=True).start()
    return stop


def _raise_file_limit() -> None:
    """Each lease holds a stream open, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
