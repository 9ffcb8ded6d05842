"""Where an evaluation's sandboxes come from. `state.py` has the source of the agent's own."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self, TypeVar

from pool_protocol.errors import ContainerLost, OutcomeUnknown
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.fleet import Container
from pool_server.pool.pool import NodePool
from pool_server.pool.slot import Slot
from pool_server.runtime import Ability, require
from pool_server.sandbox.login import Login
from pool_server.sandbox.sandbox import Sandbox
from pool_server.sandbox.tree import Tree

T = TypeVar("T")
_KERNELS_COUNTS = "/proc/vmstat"


class Workplace:
    """One container, for one run of the eval script."""

    def __init__(self, pool: NodePool, container: Container, cwd: str, env: dict[str, str]) -> None:
        assert container.blueprint
        self._pool = pool
        self._key, self._leased_cwd = container.cache_key, container.blueprint.cwd
        self._failed_pings = pool.health.failed_pings
        self._times_full = pool.disk.times_full
        self._oom_kills = self._unattributed_oom_kills()
        self.sandbox: Sandbox = container.sandbox
        self.cwd = posixpath.normpath(posixpath.join(self._leased_cwd, cwd))
        self.env = env
        self.cpus = container.blueprint.spec.cpus

    def path(self, path: str) -> str:
        return posixpath.join(self.cwd, path)

    async def root(self) -> str | None:
        """The `user` of a job that must run as root."""
        if user := await self.sandbox.root_user():
            require(self._pool.runtime, Ability.ROOT, "eval_script")
        return user

    async def login(self) -> Login:
        return await self._pool.cache.learn_login(self._key, self.sandbox)

    async def tree(self, user: str | None) -> Tree:
        """Ask for it before anything has run in the container."""
        cache = self._pool.cache
        base = await cache.base(self._key, self.cwd, self._leased_cwd)
        return Tree(
            self.sandbox, base or await cache.learn_base(self._key, self.cwd, self.sandbox), user
        )

    async def vouch_for_a_failure(self) -> None:
        """Raises if the container has not outlived the failure, or its writes may have failed."""
        await self.sandbox.prove_alive()
        if self._pool.disk.times_full != self._times_full:
            raise ContainerLost("the node's disk was full during the run")
        if self._unattributed_oom_kills() != self._oom_kills:
            raise ContainerLost("the node ran out of memory during the run")

    async def vouch_for_a_timeout(self) -> None:
        """Raises if a fault of ours may have made the script slow."""
        await self._pool.health.check()
        if self._pool.health.failed_pings != self._failed_pings:
            raise OutcomeUnknown("the script may have been held up by the engine")

    def _unattributed_oom_kills(self) -> list[str]:
        """With no cgroup of its own, a container is not told that it lost a process."""
        if Ability.MEMORY_LIMIT in self._pool.runtime.abilities:
            return []
        return re.findall(r"\boom_kill \d+", Path(_KERNELS_COUNTS).read_text())


Work = Callable[[Workplace], Awaitable[T]]


class Source(Protocol):
    @property
    def containers(self) -> int:
        """The most that one run may go through."""

    async def use(self, work: Work[T]) -> T:
        """Run `work` in the next container. It raises `ContainerLost` if that one dies."""

    async def use_parser_image(self, work: Work[T]) -> T:
        """As `use`, but the container has Python, no network and nothing of the task."""


@dataclass(frozen=True)
class FreshContainers:
    """It waits out a short fault of the engine, and then begins the work again."""

    pool: NodePool
    slot: Slot
    blueprint: Blueprint
    cwd: str
    env: dict[str, str]

    @property
    def containers(self) -> int:
        return 0 if self.slot.closed else 8

    @property
    def key(self) -> Hashable:
        """Equal where a script would run alike."""
        return self.blueprint, self.cwd, tuple(sorted(self.env.items()))

    @property
    def has_network(self) -> bool:
        return self.blueprint.spec.network != "none"

    def offline(self) -> Self:
        return replace(self, blueprint=self.blueprint.on_network("none"))

    async def use(self, work: Work[T]) -> T:
        async def in_a_new_one() -> T:
            container = await self.slot.fresh_container(self.blueprint)
            return await work(Workplace(self.pool, container, self.cwd, self.env))

        return await self.pool.health.wait_out(in_a_new_one)

    async def use_parser_image(self, work: Work[T]) -> T:
        async def planned() -> T:
            async with self.pool.planner.for_parsers(self.pool.wait(None)) as plan:
                blueprint = replace(plan.blueprint, needs_base=False)
                return await replace(self, blueprint=blueprint, cwd=".", env={}).use(work)

        return await self.pool.health.wait_out(planned)
