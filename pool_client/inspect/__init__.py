"""Inspect's sandbox `swe-pool`. Inspect imports this by its entry point."""

from pool_client.inspect._sandbox import PoolSandbox

__all__ = ["PoolSandbox"]
