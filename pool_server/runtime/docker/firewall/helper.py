"""The one container of a pool that may change the networks of its other containers.

It starts when first needed, and ends with its input: a server that is killed leaves none behind.
"""

import asyncio
import contextlib
import json
import posixpath
from typing import Any

from pool_protocol.errors import BadRequest, EngineUnavailable, ImageNotFound, PoolError
from pool_server.runtime import STDOUT
from pool_server.runtime.docker import sidecar
from pool_server.runtime.docker.engine import Engine, Lane, Refusal
from pool_server.runtime.docker.firewall import image
from pool_server.runtime.docker.images import DockerImages
from pool_server.runtime.docker.stream import Hijacked

HELPER_LABEL = "swe-pool.helper"
_ANSWER_SECONDS = 60
# Others, such as gVisor and Kata, send packets past the filter of the host's kernel.
ON_THE_HOSTS_KERNEL = {"runc", "io.containerd.runc.v2", "crun", "youki", "nvidia", "nvidia-cdi"}


def cannot_enforce(cause: str, cure: str) -> BadRequest:
    return BadRequest(
        f"network: this pool cannot enforce `public` or `allow`, because {cause}. {cure}, or "
        "choose `none` or the unfiltered `bridge` (for evaluations, with --eval-network)"
    )


class Helper:
    def __init__(
        self, engine: Engine, images: DockerImages, pool_name: str, oci_runtime: str | None
    ) -> None:
        self._engine = engine
        self._images = images
        self._label = f"{HELPER_LABEL}={pool_name}"
        self._oci_runtime = oci_runtime
        self._turn = asyncio.Lock()
        self._stream: Hijacked | None = None
        self._tried = False
        self.on_podman = False
        """Known once it has answered."""

    async def ask(self, **request: object) -> dict[str, Any]:
        async with self._turn:
            try:
                if self._stream and not self._stream.closed:
                    with contextlib.suppress(EngineUnavailable):  # Its time may just have run out.
                        return await _exchange(self._stream, request)
                return await _exchange(await self._start(), request)
            except BaseException:
                self._hang_up()  # A late answer must not pass for that of the next request.
                raise

    async def image(self) -> str:
        info = await self._engine.call(Lane.QUICK, lambda api: api.info())
        try:
            return await image.provide(self._engine, self._images, info["Architecture"])
        except ImageNotFound as error:
            raise cannot_enforce(
                "the engine cannot run the server's Python, nor pull another",
                f"Load {image.PULLED} into the engine",
            ) from error

    async def close(self) -> None:
        if self._tried:
            self._hang_up()
            with contextlib.suppress(PoolError):
                await self._engine.call(Lane.HEALTH, lambda api: sidecar.remove(api, self._label))

    async def _start(self) -> Hijacked:
        self._hang_up()
        info = await self._engine.call(Lane.QUICK, lambda api: api.info())
        self.on_podman = (await self._engine.facts()).is_podman
        runtime = self._oci_runtime or info["DefaultRuntime"]
        program = posixpath.basename((info.get("Runtimes") or {}).get(runtime, {}).get("path", ""))
        if not {runtime, program} & ON_THE_HOSTS_KERNEL:
            raise cannot_enforce(
                f"the OCI runtime {runtime} may send packets past the kernel's filter",
                "Use --oci-runtime runc",
            )
        config, self._tried = self._config(await self.image()), True
        try:
            stream = self._stream = await sidecar.start(self._engine, self._label, config)
        except Refusal as refusal:
            if refusal.http_status >= 500 or refusal.mentions("no such image"):  # Just pruned.
                raise
            raise cannot_enforce(
                f"the engine refuses its helper container ({refusal.explanation})",
                "Let it run one on `bridge` with --pid=host and the capabilities SYS_ADMIN, "
                "SYS_PTRACE and NET_ADMIN",
            ) from refusal
        return stream

    def _hang_up(self) -> None:
        if self._stream:
            self._stream.close()

    def _config(self, image_name: str) -> dict[str, Any]:
        return {
            "Image": image_name,
            "Entrypoint": [*image.PYTHON, image.PROGRAM],
            "HostConfig": {
                "NetworkMode": "bridge",  # So that it gets the name servers that leases get.
                "CapAdd": ["SYS_ADMIN", "SYS_PTRACE", "NET_ADMIN"],
                "Runtime": self._oci_runtime or "",
            },
        }


async def _exchange(stream: Hijacked, request: dict[str, object]) -> dict[str, Any]:
    answer = complaint = b""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            await stream.write(json.dumps(request).encode() + b"\n")
            while piece := await stream.read():
                if piece[0] != STDOUT:
                    complaint = (complaint + piece[1])[-500:]
                elif (answer := answer + piece[1]).endswith(b"\n"):
                    return dict(json.loads(answer))
    except TimeoutError:
        raise EngineUnavailable("the pool's helper container does not answer") from None
    if complaint:
        said = complaint.decode(errors="replace").strip()
        raise cannot_enforce(f"its helper container failed ({said})", "Run swe-pool doctor")
    raise EngineUnavailable("the pool's helper container was stopped")
