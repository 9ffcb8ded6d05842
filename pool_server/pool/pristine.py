"""A lease's diff, by whatever way is left: from inside, or from the engine's copy of the tree."""

import asyncio
import contextlib
from dataclasses import dataclass

from pool_protocol.errors import EngineUnavailable, OutcomeUnknown, PoolError, PoolFull, TooLarge
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.runtime import Ability
from pool_server.sandbox.outside import diff_of_copy
from pool_server.sandbox.patches import PatchRejected
from pool_server.sandbox.sandbox import Sandbox, Wrecked
from pool_server.sandbox.tree import Base, BlobsLost, Tree

# Every holder of a full pool could be waiting here at once, so this wait must end by itself.
_WAIT_FOR_BLOBS = 3
INSIDE_HEAD_START = 10
_TIME_TO_REWRITE = 10


async def take_diff(pool: NodePool, lease: Lease, cwd: str, wait: float) -> str:
    """Raises `Wrecked` or `TooLarge` only where the agent is to blame that there is no patch."""
    container, terms = await pool.use(lease), lease.terms
    base = await pool.cache.leased_base(terms.cache_key, cwd, terms.blueprint.cwd)
    if base is None:
        async with pool.borrow(terms.blueprint, wait) as new:
            base = await pool.cache.learn_base(terms.cache_key, cwd, new.sandbox)
    failed_pings = pool.health.failed_pings
    try:
        return await _Diff(pool, terms.blueprint, container.sandbox, base).take()
    except (Wrecked, TooLarge):
        await container.sandbox.check_not_taken_away()
        await pool.health.check()
        if pool.health.failed_pings != failed_pings:
            raise EngineUnavailable("the engine failed while the diff was taken") from None
        raise


@dataclass(frozen=True)
class _Diff:
    pool: NodePool
    blueprint: Blueprint
    sandbox: Sandbox
    base: Base

    async def take(self) -> str:
        """A slow diff and one that hangs look alike, so the one inside runs on beside the copy."""
        if Ability.COPY not in self.pool.runtime.abilities:
            return await self._from_inside()
        tries = [inside := asyncio.create_task(self._from_inside())]
        try:
            await asyncio.wait(tries, timeout=INSIDE_HEAD_START)
            broken = Wrecked | OutcomeUnknown | EngineUnavailable
            if inside.done() and not isinstance(inside.exception(), broken):
                return inside.result()
            tries.append(outside := asyncio.create_task(self._from_outside()))
            for first in asyncio.as_completed(tries):
                with contextlib.suppress(PoolError):
                    return await first
            return (outside if isinstance(inside.exception(), Wrecked) else inside).result()
        finally:
            for each in tries:
                each.cancel()
            await asyncio.gather(*tries, return_exceptions=True)

    async def _from_inside(self) -> str:
        """What the container has lost of its base comes from a new container of the image."""
        tree = Tree(self.sandbox, self.base)
        try:
            return await tree.diff()
        except BlobsLost as lost:
            with contextlib.suppress(PoolFull, BlobsLost):
                async with self.pool.borrow(self.blueprint, _WAIT_FOR_BLOBS) as new:
                    blobs = await Tree(new.sandbox, self.base).pack_blobs(lost)
                return await tree.diff(blobs)
        try:
            return await tree.diff(blind=True)
        except BlobsLost:
            raise Wrecked("the container's git asks for content that it does not need") from None

    async def _from_outside(self) -> str:
        await self.sandbox.check_not_taken_away()
        async with self.pool.copies:
            patch = await diff_of_copy(self.sandbox.copy_folder(self.base.top), self.base)
        await self.sandbox.check_not_taken_away()  # The copy of a removed container is empty.
        # That patch is binary. A new container, if a slot is free, makes it one to read.
        with contextlib.suppress(PoolError, PatchRejected, BlobsLost, TimeoutError):
            if patch:
                async with (
                    asyncio.timeout(_TIME_TO_REWRITE),
                    self.pool.borrow(self.blueprint, 0) as new,
                ):
                    tree = Tree(new.sandbox, self.base)
                    await tree.apply(patch.encode())
                    return await tree.diff()
        return patch
