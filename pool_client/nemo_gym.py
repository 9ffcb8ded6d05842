"""NeMo Gym's sandbox provider `swe-pool`. NeMo Gym imports this by its entry point."""

import asyncio
import math
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nemo_gym.sandbox.providers.base import (
    SandboxCreateError,
    SandboxExecResult,
    SandboxHandle,
    SandboxSpec,
    SandboxStatus,
)

from pool_client import (
    IMAGES_FOLDER,
    BadRequest,
    ContainerLost,
    LeaseExpired,
    LeaseNotFound,
    PermissionDenied,
    Pool,
    PoolError,
)
from pool_client.adapters.folders import open_in_folder
from pool_protocol.fields import MAX_OUTPUT

_TTL = 60
"""Seconds for which a container outlives a killed NeMo Gym."""
_NO_EXIT_CODE = 125
_ROOT = "0"
_HINTS = ("resource_requests", "platform")
"""Options of other providers that NeMo Gym's own configurations carry. They restrict nothing."""


class PoolProvider:
    """`options` are those of `Pool.open`, and win over what a sandbox's spec says.

    `url` and `token` default to SWE_ENV_SERVER_URL and SWE_POOL_TOKEN.
    """

    name = "swe-pool"

    def __init__(self, *, url: str | None = None, token: str | None = None, **options: Any) -> None:
        self._pool = Pool(url, token)
        self._pool.lease(**options)  # Refuses a misspelt option now, and leases nothing.
        self._options = options

    async def create(self, spec: SandboxSpec) -> SandboxHandle:
        try:
            box = await open_in_folder(self._pool, **self._lease_options(spec))
        except (PoolError, TypeError) as error:
            raise SandboxCreateError(f"swe-pool: {error}") from error
        return SandboxHandle(box.lease_id, self.name, box)

    async def exec(
        self,
        handle: SandboxHandle,
        command: str,
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_s: float | None = None,
        user: str | int | None = None,
    ) -> SandboxExecResult:
        """As in its Docker provider, a timeout or a fault is a result that has an `error_type`."""
        try:
            result = await handle.raw.exec(
                ["bash", "-c", command],
                cwd=cwd,
                env=env,
                user=user,
                timeout=timeout_s or math.inf,
                streams="separate",
                max_output=MAX_OUTPUT,  # Its servers grade by a test run's whole output.
            )
        except PoolError as error:
            return SandboxExecResult(None, str(error), _NO_EXIT_CODE, "sandbox")
        if result.timed_out:
            return SandboxExecResult(result.stdout, result.stderr, _NO_EXIT_CODE, "timeout")
        return SandboxExecResult(result.stdout, result.stderr, result.returncode)

    async def upload_file(self, handle: SandboxHandle, source_path: Path, target_path: str) -> None:
        """Like `docker cp`, it keeps the mode and reaches any path."""
        mode = stat.S_IMODE((await asyncio.to_thread(source_path.stat)).st_mode)
        try:
            await handle.raw.upload(source_path, target_path, mode=mode)
        except PermissionDenied:
            await handle.raw.upload(source_path, target_path, mode=mode, user=_ROOT)

    async def download_file(
        self, handle: SandboxHandle, source_path: str, target_path: Path
    ) -> None:
        await asyncio.to_thread(target_path.parent.mkdir, parents=True, exist_ok=True)
        try:
            await handle.raw.download(source_path, target_path)
        except PermissionDenied:
            await handle.raw.download(source_path, target_path, user=_ROOT)

    async def status(self, handle: SandboxHandle) -> SandboxStatus:
        try:
            await handle.raw.heartbeat()
        except (LeaseNotFound, LeaseExpired):
            return SandboxStatus.STOPPED
        except ContainerLost:
            return SandboxStatus.ERROR
        except PoolError:
            return SandboxStatus.UNKNOWN
        return SandboxStatus.RUNNING

    async def serialize_handle(
        self, handle: SandboxHandle, *, scope: str | None = None
    ) -> dict[str, Any]:
        return {"sandbox_id": handle.sandbox_id}

    async def connect(self, descriptor: Mapping[str, Any]) -> SandboxHandle:
        """The process that created the sandbox keeps it alive. Either may stop it."""
        box = self._pool.attach(str(descriptor.get("sandbox_id") or ""))
        try:
            await box.heartbeat()
        except PoolError as error:
            raise SandboxCreateError(f"swe-pool: {error}") from error
        return SandboxHandle(box.lease_id, self.name, box)

    async def close(self, handle: SandboxHandle) -> None:
        await handle.raw.close()

    async def aclose(self) -> None:
        """There is nothing to close: connections belong to the process."""

    def _lease_options(self, spec: SandboxSpec) -> dict[str, Any]:
        resources = spec.resources
        for name, asked in ("gpu", resources.gpu), ("entrypoint", spec.entrypoint):
            if asked:
                raise BadRequest(f"a lease has no {name}")
        options = {
            "image": (spec.image or "").removeprefix("docker://") or None,
            "cwd": spec.workdir or IMAGES_FOLDER,
            "cpus": resources.cpu,
            "memory": resources.memory_mib and resources.memory_mib << 20,
            "disk": resources.disk_gib and resources.disk_gib << 30,
            "ttl": _TTL,
            "lifetime": spec.ttl_s,
            "wait": spec.ready_timeout_s,
        }
        own = {name: value for name, value in spec.provider_options.items() if name not in _HINTS}
        env = {**spec.env, **(self._options.get("env") or {}), **(own.get("env") or {})}
        return options | self._options | own | {"env": env}
