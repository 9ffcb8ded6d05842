"""OpenEnv's `ContainerProvider`, by its shape: a server image runs as a lease."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import aiohttp

from pool_client import SyncBox, SyncPool
from pool_client.toolkit import block_on
from pool_protocol.wire import AllocateRequest

CONTAINER_PORT = 8000


class PoolProvider:
    """Runs one server at a time. `options` are those of `Pool.lease`.

    `url` and `token` default to SWE_ENV_SERVER_URL and SWE_POOL_TOKEN.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        image: str | None = None,
        container_port: int = CONTAINER_PORT,
        **options: Any,
    ) -> None:
        self._pool = SyncPool(url, token)
        self._image = image
        self._options = {**options, "port": options.get("port") or container_port}
        self._pool.lease(image, **options)  # Refuses a misspelt option now, and leases nothing.
        self._box: SyncBox | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start_container(
        self,
        image: str | None = None,
        port: int | None = None,
        env_vars: Mapping[str, str] | None = None,
        **options: Any,
    ) -> str:
        """Return the server's URL once it is healthy.

        `port` is the host's in OpenEnv, and no host port is used. Of the `options`, those of a
        lease and `container_port` count: OpenEnv hands a provider every keyword that it is given.
        """
        if not (image := image or self._image):
            raise ValueError("name the image, here or as PoolProvider(image=...)")
        if self._box:
            raise RuntimeError("this provider already runs a server: make one for each client")
        chosen = self._options | {
            name: value for name, value in options.items() if name in AllocateRequest.model_fields
        }
        chosen["port"] = options.get("container_port") or chosen["port"]
        chosen["env"] = {**(chosen.get("env") or {}), **(env_vars or {})}
        self._box = self._pool.open(image, **chosen)
        assert self._box.url
        return self._box.url

    def wait_for_ready(self, base_url: str, timeout_s: float = 30.0) -> None:
        """The pool has waited already, so this is one request unless the server has since died."""
        try:
            block_on(_until_healthy(base_url, timeout_s))
        except BaseException:
            self.stop_container()  # Older versions of OpenEnv would not.
            raise

    def stop_container(self) -> None:
        box, self._box = self._box, None
        if box:
            box.close()

    def close(self) -> None:
        self.stop_container()


async def _until_healthy(base_url: str, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds), aiohttp.ClientSession() as session:
            while True:
                with suppress(aiohttp.ClientError):
                    async with session.get(f"{base_url.rstrip('/')}/health") as reply:
                        if reply.status == 200:
                            return
                await asyncio.sleep(0.25)
    raise TimeoutError(f"the hosted server did not answer /health within {seconds:g} s")
