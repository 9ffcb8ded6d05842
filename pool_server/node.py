"""Puts together a pool that runs containers, and takes it apart again in order."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from pool_protocol.errors import PoolError
from pool_server import metrics
from pool_server.api.app import make_app
from pool_server.background import Background
from pool_server.grading.graders import require_swebench
from pool_server.grading.lists import TestLists
from pool_server.pool.calls import Calls
from pool_server.pool.pool import Pool
from pool_server.pool.store import Store
from pool_server.runtime import Runtime
from pool_server.runtime.docker.runtime import DockerRuntime
from pool_server.service import Service
from pool_server.settings import Settings
from pool_tasks import TaskSet

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def node_app(settings: Settings) -> AsyncIterator[web.Application]:
    async with contextlib.AsyncExitStack() as parts:
        tasks = None
        if settings.tasks:
            require_swebench("--tasks")
            tasks = parts.enter_context(await asyncio.to_thread(TaskSet.open, settings.tasks))
        store = await asyncio.to_thread(Store, settings.state_dir, settings.pool_name)
        parts.push_async_callback(store.close)
        runtime = make_runtime(settings, store.pool_name)
        parts.push_async_callback(runtime.close)

        pool = Pool(settings, runtime, store)
        service = Service(settings, pool, tasks)
        calls = Calls(store, settings.reply_ttl, settings.reply_budget)
        await service.journal.start()
        parts.push_async_callback(service.journal.stop)
        await pool.start()
        parts.push_async_callback(pool.stop, remove_leases=settings.on_exit == "remove")
        parts.push_async_callback(service.hosting.stop)
        parts.push_async_callback(service.evaluator.stop)
        parts.push_async_callback(_start_upkeep(service, calls).stop)
        _publish(pool)
        log.info(
            "pool ready",
            pool=store.pool_name,
            state_dir=str(store.folder),
            max_containers=pool.slots.capacity,
            leases=len(pool.leases.open),
            tasks=len(tasks or ()),
        )

        app = make_app(service, calls)
        grace_ends = 0.0

        async def begin_stopping(_: web.Application) -> None:
            nonlocal grace_ends
            grace_ends = time.monotonic() + settings.grace
            pool.begin_stopping()

        app.on_shutdown.append(begin_stopping)
        try:
            yield app
        finally:
            # Calls whose callers have hung up may still be asked for after the restart.
            await calls.stop(max(0.0, grace_ends - time.monotonic()))


def make_runtime(settings: Settings, pool_name: str) -> Runtime:
    if settings.runtime == "docker":
        return DockerRuntime(
            settings.docker_host,
            pool_name=pool_name,
            pids_limit=settings.pids_limit,
            cap_add=settings.cap_add,
            oci_runtime=settings.oci_runtime,
            registry_mirror=settings.registry_mirror,
        )
    try:
        from pool_server.runtime.kubernetes.runtime import KubernetesRuntime
    except ModuleNotFoundError as error:
        raise PoolError(
            "--runtime kubernetes needs the kubernetes extra: pip install 'swe-pool[kubernetes]'"
        ) from error
    return KubernetesRuntime(
        settings, pool_name=pool_name, pids_limit=settings.pids_limit, cap_add=settings.cap_add
    )


def _start_upkeep(service: Service, calls: Calls) -> Background:
    async def measure_disk() -> None:
        with contextlib.suppress(OSError):
            usage = await asyncio.to_thread(shutil.disk_usage, service.pool.store.folder)
            metrics.DISK_FREE.labels("state").set(usage.free)

    upkeep = Background()
    upkeep.spawn(measure_disk())
    upkeep.every(10, measure_disk)
    upkeep.every(min(5, service.settings.reply_ttl), calls.prune)
    upkeep.every(min(30, service.settings.record_ttl), service.evaluator.logs.prune)
    if service.tasks:  # The first verdict should not wait for the grader's imports.
        upkeep.spawn(
            service.evaluator.graders.check_parser(TestLists(fail_to_pass=[], pass_to_pass=[]))
        )
    return upkeep


def _publish(pool: Pool) -> None:
    metrics.LEASES.set_function(lambda: len(pool.leases.open))
    metrics.CONTAINERS.set_function(lambda: pool.slots.used)
    metrics.MAX_CONTAINERS.set(pool.slots.capacity)
    metrics.WARM.set_function(lambda: pool.spares.ready)
    metrics.WAITING.set_function(lambda: pool.slots.waiting)
    metrics.ENGINE_UP.set_function(lambda: not pool.health.fault)
    metrics.IMAGE_BYTES.set_function(lambda: pool.images.size if pool.images else 0)
    for disk in ("engine", "state"):
        metrics.DISK_FREE.labels(disk).set(float("nan"))
