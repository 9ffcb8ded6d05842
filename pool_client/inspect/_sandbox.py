"""A sample's sandbox is a lease."""

import asyncio
import errno
import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from pool_client import (
    BadRequest,
    Box,
    ContainerLost,
    FileNotFound,
    IsAFolder,
    LeaseExpired,
    LeaseNotFound,
    NotAFolder,
    PermissionDenied,
    Pool,
    PoolError,
    TooLarge,
)
from pool_client.adapters.folders import open_in_folder
from pool_client.inspect._service import packed, read_service
from pool_protocol.fields import MAX_OUTPUT, MAX_SECONDS

_CANNOT_RUN = 126
_ERRNOS: dict[type[PoolError], int] = {
    FileNotFound: errno.ENOENT,
    PermissionDenied: errno.EACCES,
    IsAFolder: errno.EISDIR,
    NotAFolder: errno.ENOTDIR,
}


@sandboxenv(name="swe-pool")
class PoolSandbox(SandboxEnvironment):
    """It finds the pool at SWE_ENV_SERVER_URL, with SWE_POOL_TOKEN."""

    ttl: float = 60
    """Seconds for which a container outlives a killed Inspect."""

    def __init__(self, box: Box, user: str | None = None) -> None:
        super().__init__()
        self.box = box
        self._user = user

    @classmethod
    def config_files(cls) -> list[str]:
        composes = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
        return [*composes, "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: object) -> None:
        packed.cache_clear()  # A notebook's next run may have other files.

    @classmethod
    async def sample_init(
        cls, task_name: str, config: object, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service = await asyncio.to_thread(read_service, config, metadata)
        pool, options = Pool(), dict(service.options)
        if build := options.pop("build", None):
            # As in Docker, a build has a network whatever its container has: that of evaluations.
            await pool.prewarm(None, 0, build=build, for_evaluation=True)
            options["image"] = build.image
        # Inspect decides how many samples run at once, so the rest queue for as long as it takes.
        box = await open_in_folder(
            pool, **options, run=task_name[:256], ttl=cls.ttl, wait=MAX_SECONDS
        )
        return {service.name: cls(box, service.user)}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: object, environments: dict[str, Any], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(PoolSandbox).box.close()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """A command never runs twice, whatever `timeout_retry` says."""
        if any("\0" in word for word in cmd):
            raise ValueError("embedded null byte")  # Inspect tells the model, by these words.
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            with _as_inspect_expects():
                result = await self.box.exec(
                    cmd,
                    stdin=input,
                    cwd=cwd or None,
                    env=env,
                    user=user or self._user,
                    timeout=timeout or math.inf,
                    streams="separate",
                    max_output=min(2 * limit, MAX_OUTPUT),
                )
        except BadRequest as error:
            if not str(error).startswith("cwd:"):
                raise
            return ExecResult(False, _CANNOT_RUN, "", str(error))
        stdout, stderr = _tail(result.stdout, limit), _tail(result.stderr, limit)
        if result.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr or None, reason="command")
        refusal = f"/{posixpath.basename(cmd[0])}: Permission denied"
        if result.returncode == _CANNOT_RUN and stderr.partition("\n")[0].endswith(refusal):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(result.returncode == 0, result.returncode, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _as_inspect_expects(file):
            await self.box.write_file(file, contents, user=user or self._user)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limits = SandboxEnvironmentLimits
        try:
            with _as_inspect_expects(file):
                content = await self.box.read_file(
                    file, user=user or self._user, max_size=limits.MAX_READ_FILE_SIZE
                )
        except TooLarge:
            raise OutputLimitExceededError(limits.MAX_READ_FILE_SIZE_STR, None) from None
        return content.decode() if text else content


def _tail(text: str | None, limit: int) -> str:
    return (text or "").encode()[-limit:].decode(errors="ignore")


@contextmanager
def _as_inspect_expects(file: str = "") -> Iterator[None]:
    """Any other fault of the pool's stays as it is, which ends the sample with no score."""
    try:
        yield
    except (ContainerLost, LeaseExpired, LeaseNotFound) as error:
        raise SandboxUnavailableError(str(error)) from error
    except PoolError as error:
        if number := _ERRNOS.get(type(error)):
            raise OSError(number, os.strerror(number), file) from None
        if isinstance(error, BadRequest) and str(error).startswith("user:"):
            raise SandboxUserUnsupportedError(str(error)) from None
        raise
