"""A lease's container as it was leased, for diffs that must look back."""

from pool_protocol.errors import PoolFull
from pool_protocol.wire import DiffResult
from pool_server.pool.leases import Lease
from pool_server.pool.pool import Pool
from pool_server.sandbox.tree import BlobsLost, Tree

# Every holder of a full pool could be waiting here at once, so this wait must end by itself.
_WAIT_FOR_BLOBS = 3


async def take_diff(pool: Pool, lease: Lease, cwd: str, wait: float) -> DiffResult:
    """What the container has lost of its base comes from a new container of the image."""
    container, blueprint = await pool.use(lease), lease.terms.blueprint
    base = await pool.cache.base(lease.terms.cache_key, cwd, blueprint.cwd)
    if base is None:
        async with pool.borrow(blueprint, wait) as new:
            base = await pool.cache.learn_base(lease.terms.cache_key, cwd, new.sandbox)
    tree = Tree(container.sandbox, base)
    try:
        return await tree.diff()
    except BlobsLost as lost:
        try:
            async with pool.borrow(blueprint, _WAIT_FOR_BLOBS) as new:
                blobs = await Tree(new.sandbox, base).pack_blobs(lost)
            return await tree.diff(blobs)
        except (PoolFull, BlobsLost):
            return await tree.diff(blind=True)
