"""OpenEnv clients for the pool. Nothing here imports the `openenv` package."""

from pool_client.openenv._client import EnvClient, StepResult, SweEnv, SyncEnvClient
from pool_client.openenv._provider import PoolProvider
from pool_client.openenv._socket import EnvError
from pool_protocol.openenv import SweAction, SweObservation, SweState

__all__ = [
    "EnvClient",
    "EnvError",
    "PoolProvider",
    "StepResult",
    "SweAction",
    "SweEnv",
    "SweObservation",
    "SweState",
    "SyncEnvClient",
]
