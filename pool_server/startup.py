"""Puts together a pool that runs containers, and takes it apart again in order."""

import asyncio
import contextlib
import hashlib
import importlib
import math
import os
import shutil
import time
from collections.abc import AsyncIterator
from typing import Any

import structlog
from aiohttp import web

from pool_protocol.errors import PoolError
from pool_protocol.network import PUBLIC
from pool_protocol.verifiers import TestLists
from pool_server import metrics
from pool_server.api.app import make_app
from pool_server.background import Background
from pool_server.config.flags import flag
from pool_server.config.node import GradingSettings, RecordSettings, RuntimeSettings
from pool_server.config.proxies import proxies_and_indexes
from pool_server.config.server import usable_cores
from pool_server.config.settings import Settings
from pool_server.grading.cores import Cores
from pool_server.grading.grader import Grader
from pool_server.grading.logs import EvaluationLogs
from pool_server.grading.scorers import require_swebench
from pool_server.hosting.hosted import Hosting
from pool_server.node.evaluations import Evaluations
from pool_server.node.leasing import Leasing
from pool_server.node.live import LiveProcesses
from pool_server.node.node import Node
from pool_server.node.processes import Processes
from pool_server.node.tasks import Tasks
from pool_server.pool import calls
from pool_server.pool.pool import NodePool
from pool_server.pool.store import Store
from pool_server.records.journal import Journal
from pool_server.runtime import Ability, Runtime, choice, require
from pool_server.runtime.rootless.runtime import RootlessRuntime
from pool_tasks import TaskSet

log = structlog.get_logger()
_ABILITY_FOR = {
    "pids_limit": Ability.PROCESS_LIMIT,
    "memory": Ability.MEMORY_LIMIT,
    "cpus": Ability.CPU_LIMIT,
    "network_allow": Ability.ALLOW,
    "oci_runtime": Ability.OCI_RUNTIME,
    "disk_budget": Ability.IMAGES,
    "registry_mirror": Ability.IMAGES,
}


@contextlib.asynccontextmanager
async def node_app(settings: Settings) -> AsyncIterator[web.Application]:
    async with contextlib.AsyncExitStack() as parts:
        known = None
        if settings.tasks:
            require_swebench("--tasks")
            known = parts.enter_context(await asyncio.to_thread(TaskSet.open, *settings.tasks))
        store = await asyncio.to_thread(Store, settings.state_dir, settings.pool_name)
        parts.push_async_callback(store.close)
        settings, why = with_runtime(settings)
        if why and settings.runtime != "docker":
            log.info(f"using the {settings.runtime} runtime, because {why}")
        runtime = make_runtime(settings, store.pool_name)
        parts.push_async_callback(runtime.close)
        if isinstance(runtime, RootlessRuntime):
            for name, state, cure in await asyncio.to_thread(runtime.features):
                if cure and name == "networks" and _asks_for_a_filter(settings):
                    raise PoolError(f"{state}. {cure}")
                if cure:
                    log.warning(f"{name}: {state}", cure=cure)
        choice.remember(str(settings.runtime), store.folder)

        tasks = Tasks(known, settings.allow_builds)
        node = _assemble(settings, pool := NodePool(settings, runtime, store), tasks)
        await node.journal.start()
        parts.push_async_callback(node.journal.stop)
        await pool.start()
        parts.push_async_callback(pool.stop, remove_leases=settings.on_exit == "remove")
        parts.push_async_callback(node.hosting.stop)
        parts.push_async_callback(node.evaluations.stop)
        parts.push_async_callback(_start_upkeep(node, settings).stop)
        _publish(pool)
        log.info(
            "pool ready",
            pool=store.pool_name,
            runtime=settings.runtime,
            state_dir=str(store.folder),
            max_containers=pool.slots.capacity,
            leases=len(pool.leases.open),
            tasks=len(node.tasks.ids),
        )

        app, grace_ends = make_app(node, settings), 0.0

        async def begin_stopping(_: web.Application) -> None:
            nonlocal grace_ends
            grace_ends = time.monotonic() + settings.grace
            pool.begin_stopping()
            await node.live.stop()  # Or their readers would wait out the grace.

        app.on_shutdown.append(begin_stopping)
        try:
            yield app
        finally:
            # Calls whose callers have hung up may still be asked for after the restart.
            await node.calls.stop(max(0.0, grace_ends - time.monotonic()))


def _asks_for_a_filter(settings: Settings) -> bool:
    named = settings.model_fields_set & {"network", "eval_network"}
    return bool(settings.network_allow) or PUBLIC in (getattr(settings, name) for name in named)


def with_runtime(settings: Settings) -> tuple[Settings, str]:
    """The settings with a runtime, and why it was chosen if they named none."""
    if settings.runtime:
        return settings, ""
    runtime, why = choice.choose(settings.docker_host, settings.state_dir)
    return settings.model_copy(update={"runtime": runtime}), why


def make_runtime(settings: Settings, pool_name: str) -> Runtime:
    """A setting that the runtime could not enforce is refused."""
    name = with_runtime(settings)[0].runtime
    try:
        module = importlib.import_module(f"pool_server.runtime.{name}.runtime")
    except ModuleNotFoundError as error:
        raise PoolError(
            f"--runtime {name} needs its extra: pip install 'swe-pool[{name}]'"
        ) from error
    usual = {"network_allow": proxies_and_indexes(os.environ, settings.env)}
    filled = settings.model_copy(update=usual if settings.network_allow is None else {})
    runtime: Runtime = module.make(filled, pool_name)
    for setting in settings.model_fields_set & _ABILITY_FOR.keys():
        require(runtime, _ABILITY_FOR[setting], flag(setting))
    return runtime


def _assemble(settings: Settings, pool: NodePool, tasks: Tasks) -> Node:
    tokens = {
        f"SWE_POOL_{name.upper()}": getattr(settings, name)
        for name in ("token", "read_token", "node_token")
    }
    secrets = {name: token.get_secret_value().strip() for name, token in tokens.items() if token}
    journal, hosting = Journal(pool, settings, secrets), Hosting(pool, settings)
    leasing = Leasing(settings, pool, tasks, hosting, journal)
    logs = EvaluationLogs(pool.store.folder / "evaluations", settings, settings.max_log)
    # A runtime that paces itself finds each container its cores, on machines of its own.
    paced = Ability.PACING in pool.runtime.abilities
    grader = Grader(logs, Cores(math.inf if paced else usable_cores()))
    processes = Processes(settings, pool, journal)
    return Node(
        pool=pool,
        calls=calls.Calls(pool.store, settings.reply_budget),
        tasks=tasks,
        leasing=leasing,
        processes=processes,
        live=LiveProcesses(settings, pool, journal),
        evaluations=Evaluations(settings, pool, tasks, leasing, processes, grader, journal),
        hosting=hosting,
        journal=journal,
        defaults=_grading_defaults(settings),
    )


def _grading_defaults(settings: Settings) -> dict[str, Any]:
    """Under the names of the request's fields, where a request can override them."""
    names = {*GradingSettings.model_fields, *RuntimeSettings.model_fields}
    names |= settings.model_fields_set & {"disk"}  # So that results from before it stay good.
    return settings.model_dump(include=names | {"memory", "cpus", "runtime", "oci_runtime"}) | {
        "network": settings.eval_network,
        # The values may be secrets, and the read-only token shows this.
        "env": hashlib.sha256(repr(sorted(settings.env.items())).encode()).hexdigest()[:8],
    }


def _start_upkeep(node: Node, settings: RecordSettings) -> Background:
    async def measure_disk() -> None:
        with contextlib.suppress(OSError):
            usage = await asyncio.to_thread(shutil.disk_usage, node.pool.store.folder)
            metrics.DISK_FREE.labels("state").set(usage.free)

    upkeep, grader = Background(), node.evaluations.grader
    upkeep.spawn(measure_disk())
    upkeep.every(10, measure_disk)
    upkeep.every(min(5, calls.KEY_TTL), node.calls.prune)
    upkeep.every(min(30, settings.record_ttl), grader.logs.prune)
    if node.tasks.ids:  # The first verdict should not wait for the scorer's imports.
        upkeep.spawn(grader.scorers.check(TestLists()))
    return upkeep


def _publish(pool: NodePool) -> None:
    metrics.LEASES.set_function(lambda: len(pool.leases.open))
    metrics.CONTAINERS.set_function(lambda: pool.slots.used)
    metrics.MAX_CONTAINERS.set(pool.slots.capacity)
    metrics.WARM.set_function(lambda: pool.spares.ready)
    metrics.WAITING.set_function(lambda: pool.slots.waiting)
    metrics.ENGINE_UP.set_function(lambda: not pool.health.fault)
    metrics.IMAGE_BYTES.set_function(lambda: pool.images.size)
    for disk in ("engine", "state"):
        metrics.DISK_FREE.labels(disk).set(float("nan"))
