"""The client of a swe-pool."""

from pool_client._box import Box
from pool_client._pool import Pool
from pool_client._process import Process
from pool_client._shell import Shell
from pool_client._sync import SyncBox, SyncPool, SyncProcess, SyncShell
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
    OutputLost,
    PermissionDenied,
    PoolError,
    PoolFull,
    PoolUnreachable,
    ProcessNotFound,
    RegistryUnavailable,
    TooLarge,
    Unauthorized,
)
from pool_protocol.packing import build_of
from pool_protocol.processes import Chunk, ProcessInfo
from pool_protocol.task import IMAGES_FOLDER
from pool_protocol.verifiers import GradedBy, Outcome
from pool_protocol.wire import ExecResult, Verdict

__all__ = [
    "IMAGES_FOLDER",
    "BadRequest",
    "Box",
    "Chunk",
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
    "OutputLost",
    "PermissionDenied",
    "Pool",
    "PoolError",
    "PoolFull",
    "PoolUnreachable",
    "Process",
    "ProcessInfo",
    "ProcessNotFound",
    "RegistryUnavailable",
    "Shell",
    "SweEnvClient",
    "SyncBox",
    "SyncPool",
    "SyncProcess",
    "SyncShell",
    "TooLarge",
    "Unauthorized",
    "Verdict",
    "build_of",
]
