"""The client of a swe-pool."""

from pool_client._box import Box
from pool_client._pool import Pool
from pool_client._sync import SyncBox, SyncPool
from pool_client.adapters.swe_rl import SweEnvClient
from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    EngineUnavailable,
    FileNotFound,
    Forbidden,
    ImageNotFound,
    LeaseExpired,
    LeaseNotFound,
    OutcomeUnknown,
    PoolError,
    PoolFull,
    PoolUnreachable,
    RegistryUnavailable,
    TooLarge,
    Unauthorized,
)
from pool_protocol.packing import build_of
from pool_protocol.verifiers import GradedBy, Outcome
from pool_protocol.wire import ExecResult, Verdict

__all__ = [
    "BadRequest",
    "Box",
    "ContainerLost",
    "EngineUnavailable",
    "ExecResult",
    "FileNotFound",
    "Forbidden",
    "GradedBy",
    "ImageNotFound",
    "LeaseExpired",
    "LeaseNotFound",
    "Outcome",
    "OutcomeUnknown",
    "Pool",
    "PoolError",
    "PoolFull",
    "PoolUnreachable",
    "RegistryUnavailable",
    "SweEnvClient",
    "SyncBox",
    "SyncPool",
    "TooLarge",
    "Unauthorized",
    "Verdict",
    "build_of",
]
