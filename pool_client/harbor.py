"""Harbor's environment on a pool: `harbor run --env pool_client.harbor:PoolEnvironment`."""

import asyncio
import json
import math
import posixpath
import re
import stat
from pathlib import Path
from typing import Any

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode
from pydantic import Field

from pool_client import IMAGES_FOLDER, Box, IsAFolder, Pool, PoolError, SyncPool, build_of
from pool_protocol.history_tasks import is_about_history
from pool_protocol.network import NONE, PUBLIC

_MAX_OUTPUT = 32 << 20
_KEEP_ALIVE = ("sh", "-c", "sleep infinity")
"""What Harbor's Docker environment gives an entrypoint to run."""
_STAGE_OR_ENTRYPOINT = re.compile(r"^[ \t]*(?:FROM\s|ENTRYPOINT[ \t]+(.*))", re.MULTILINE | re.I)
_AS_A_JOB = ("bash", "-mc", '"$@" &>/dev/null &', "bash")
"""Unlike a live process, a background job outlives a restart of the server."""


class PoolOptions(EnvironmentOptions):
    hide_future: bool | None = Field(
        None,
        description="Remove the git history that a checkout does not descend from. By default "
        "it stays only where the task's solution or tests work with it.",
    )


class PoolEnvironment(BaseEnvironment):
    options_model = PoolOptions
    capabilities = EnvironmentCapabilities(
        disable_internet=True,
        network_allowlist=True,
        network_allowlist_hostnames=True,
        network_allowlist_ipv4_addresses=True,
        network_allowlist_ipv6_addresses=True,
        network_allowlist_ipv4_cidrs=True,
        network_allowlist_ipv6_cidrs=True,
        dynamic_network_policy=True,
    )
    _box: Box | None = None

    @staticmethod
    def type() -> str:
        return "swe-pool"

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            SyncPool(patience=5).status()
        except PoolError as error:
            raise SystemExit(f"swe-pool: {error}") from None

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )
        if (self.environment_dir / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(
                f"{self.environment_name} is a compose task, and a lease is one container"
            )
        if self._host_mounts:
            raise ValueError("swe-pool mounts no folder of the host: leave out the mounts")

    @property
    def box(self) -> Box:
        if self._box is None:
            raise RuntimeError("the environment has not been started")
        return self._box

    async def start(self, force_build: bool) -> None:
        # The lease may reach what any phase needs, and is held to the current one's part of that.
        policies = [self.network_policy, *self._phase_network_policies]
        self._box = await Pool().open(
            **await asyncio.to_thread(self._from_the_tasks_folder, force_build),
            **self._limits(),
            network=PUBLIC if PUBLIC in map(_network, policies) else NONE,
            allow=sorted({host for policy in policies for host in policy.allowed_hosts}) or None,
            cwd=self.task_env_config.workdir or IMAGES_FOLDER,
            wait=self.task_env_config.build_timeout_sec,
            run=self.trial_paths.trial_dir.parent.name,
            labels={"task": self.environment_name, "trial": self.session_id},
        )
        if any(policy != self.network_policy for policy in policies):
            await self._apply_network_policy(self.network_policy)
        await self._upload_environment_dir_after_start()
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        if entrypoint := await asyncio.to_thread(_entrypoint, self.environment_dir):
            await self.box.exec([*_AS_A_JOB, *entrypoint, *_KEEP_ALIVE], env=self._startup_env())

    async def stop(self, delete: bool) -> None:
        """Whatever `delete` says: a pool keeps no container that nobody holds."""
        if self._box:
            await self._box.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        result = await self.box.exec(
            ["bash", "-c", command],
            cwd=cwd,
            env=self._merge_env(env),
            timeout=timeout_sec or math.inf,  # Harbor ends a phase by cancelling the call.
            user=self._resolve_user(user),
            streams="separate",
            max_output=_MAX_OUTPUT,
        )
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if report := self._output_callback():
            for stream in ("stdout", "stderr"):
                if text := getattr(result, stream):
                    await report(text, stream)
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=result.returncode)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        mode = stat.S_IMODE((await asyncio.to_thread(source.stat)).st_mode)
        try:
            await self.box.upload(source, target_path, user="root", mode=mode)
        except IsAFolder:  # `docker cp` puts the file in it.
            inside = posixpath.join(target_path, source.name)
            await self.box.upload(source, inside, user="root", mode=mode)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.box.upload_folder(source_dir, target_dir, user="root")

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.box.download(source_path, target_path, user="root")

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.box.download_folder(source_dir, target_dir, user="root")

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self.box.narrow(
            network_policy.allowed_hosts, network=_network(network_policy), for_now=True
        )

    def _limits(self) -> dict[str, Any]:
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        disk = self._effective_storage_mb
        return {
            "cpus": self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            "memory": memory and memory << 20,
            "disk": disk and disk << 20,
        }

    def _from_the_tasks_folder(self, force_build: bool) -> dict[str, Any]:
        folder, config = self.environment_dir, self.task_env_config
        hide = self.options.hide_future
        if hide is None and is_about_history(folder.parent):
            hide = False
        if definition.should_use_prebuilt_docker_image(
            folder, docker_image=config.docker_image, force_build=force_build
        ):
            return {"image": config.docker_image, "hide_future": hide}
        return {"build": build_of(folder, config.build_timeout_sec), "hide_future": hide}


def _network(policy: NetworkPolicy) -> str:
    return PUBLIC if policy.network_mode == NetworkMode.PUBLIC else NONE


def _entrypoint(folder: Path) -> list[str]:
    """That of the Dockerfile's last stage. Some tasks start their services in it."""
    if not (dockerfile := folder / definition.DOCKERFILE_NAME).is_file():
        return []
    steps = re.sub(r"\\[ \t]*\n", "", dockerfile.read_text(encoding="utf-8-sig", errors="replace"))
    text = ["", *_STAGE_OR_ENTRYPOINT.findall(steps)][-1]
    try:
        return [str(word) for word in json.loads(text or "[]")]
    except ValueError:
        return ["sh", "-c", text]
