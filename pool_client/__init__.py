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
    IsAFolder,
    LeaseExpired,
    LeaseNotFound,
    NotAFolder,
    OutcomeUnknown,
    PermissionDenied,
    PoolError,
    PoolFull,
    PoolUnreachable,
    RegistryUnavailable,
    TooLarge,
    Unauthorized,
)
from pool_protocol.packing import build_of
from pool_protocol.task import IMAGES_FOLDER
from pool_protocol.verifiers import GradedBy, Outcome
from pool_protocol.wire import ExecResult, Verdict

__all__ = [
    "IMAGES_FOLDER",
    "BadRequest",
    "Box",
    "ContainerLost",
    "EngineUnavailable",
    "ExecResult",
    "FileNotFound",
    "Forbidden",
    "GradedBy",
    "ImageNotFound",
    "IsAFolder",
    "LeaseExpired",
    "LeaseNotFound",
    "NotAFolder",
    "Outcome",
    "OutcomeUnknown",
    "PermissionDenied",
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
