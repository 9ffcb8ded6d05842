"""`SweEnvClient`, the interface that existing rollout workers are written against."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from pool_client import Pool
from pool_client.toolkit import DEFAULT_URL, in_background, release
from pool_protocol.fields import DEFAULT_CWD
from pool_protocol.wire import task_id

N = TypeVar("N", int, float)

_TRIES, _EVALUATE_TRIES = 10, 3

_lanes: WeakValueDictionary[tuple[int, int, str], asyncio.Semaphore] = WeakValueDictionary()
"""By process, client and kind of call. A lane lasts only while calls are in it."""


def _setting(name: str, kind: Callable[[str], N], default: N) -> N:
    text = os.environ.get(name, "").strip()
    try:
        return kind(text) if text else default
    except ValueError:
        raise ValueError(f"{name} must be a number such as {default}, not {text!r}") from None


def _retries(tries: int, default: int) -> dict[str, Any]:
    # With fewer than usual, somebody wants to hear of failures early.
    return {"tries": tries, "patience": 0 if tries < default else None}


class SweEnvClient:
    """Replies are plain dicts, and heartbeats and closing leases are the caller's job.

    It holds no connection of its own: make one for each rollout, and never close it.
    """

    def __init__(self, base_url: str | None = None) -> None:
        self.base_url = base_url or os.environ.get("SWE_ENV_SERVER_URL") or DEFAULT_URL
        self.default_max_retries = _setting("SWE_ENV_HTTP_MAX_RETRIES", int, _TRIES)
        self.evaluate_max_retries = _setting("SWE_EVALUATE_MAX_RETRIES", int, _EVALUATE_TRIES)
        self._lane_width = max(1, _setting("SWE_ENV_HTTP_MAX_CONNECTIONS", int, 128))
        timeout = _setting("SWE_ENV_HTTP_TIMEOUT", float, 0.0)
        self._deadline = timeout if 0 < timeout < float("inf") else None

    @property
    def base_url(self) -> str:
        return self._base_url

    @base_url.setter
    def base_url(self, url: str) -> None:
        trust = os.environ.get("SWE_ENV_HTTP_TRUST_ENV", "").lower() in ("1", "true", "yes", "on")
        self._pool = Pool(url, trust_env=trust)
        self._base_url = url.rstrip("/")

    def __repr__(self) -> str:
        return f"SweEnvClient({self._pool.url!r})"

    async def allocate(self, image: str, instance_id: str = "") -> dict[str, Any]:
        """Lease a container. The reply has `lease_id`, `container_id` and `node_url`."""
        lane = None if task_id(str(instance_id)) == str(instance_id) else "for evaluations"
        granted: dict[str, Any] = {}

        async def ask() -> None:
            body = {"image": image, "instance_id": instance_id}
            granted.update(await self._in_lane("/allocate", body, self._usual(), lane))

        async def give_back() -> None:
            if granted:  # Until then, it is the request that closes the lease.
                await self.close(granted["lease_id"])

        try:
            await in_background(ask())
        except asyncio.CancelledError:
            await release(give_back())
            raise
        return granted

    async def heartbeat(self, lease_id: str) -> None:
        await self._send("/heartbeat", lease_id=lease_id)

    async def exec(
        self,
        lease_id: str,
        command: str,
        cwd: str = DEFAULT_CWD,
        timeout: float = 180,
        env: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Run a command. The reply has `returncode` and `output`."""
        return await self._send(
            "/exec", lease_id=lease_id, command=command, cwd=cwd, timeout=timeout, env=env or {}
        )

    async def diff(self, lease_id: str, cwd: str = DEFAULT_CWD) -> str:
        """A patch of all that has changed in the repository since it was leased."""
        reply = await self._send("/diff", lease_id=lease_id, cwd=cwd)
        return str(reply.get("patch", ""))

    async def evaluate(
        self,
        lease_id: str,
        patch: str,
        eval_script: str,
        cwd: str = DEFAULT_CWD,
        timeout: float = 300,
    ) -> dict[str, Any]:
        """Apply a patch and run the script. The reply has `resolved`, `returncode` and `output`."""
        body = {
            "lease_id": lease_id,
            "patch": patch,
            "eval_script": eval_script,
            "cwd": cwd,
            "timeout": timeout,
        }
        retries = _retries(self.evaluate_max_retries, _EVALUATE_TRIES)
        return await in_background(self._in_lane("/evaluate", body, retries))

    async def close(self, lease_id: str) -> None:
        """End a lease. It is no error if it has ended already."""
        await self._send("/close", lease_id=lease_id)

    def _usual(self) -> dict[str, Any]:
        return _retries(self.default_max_retries, _TRIES) | {"timeout": self._deadline}

    async def _send(self, path: str, **body: Any) -> dict[str, Any]:
        return await in_background(self._in_lane(path, body, self._usual()))

    async def _in_lane(
        self, path: str, body: dict[str, Any], options: dict[str, Any], lane: str | None = None
    ) -> dict[str, Any]:
        # The limit on connections is for each kind of call, so long calls starve no others.
        name = (os.getpid(), id(self), lane or path)
        if (slots := _lanes.get(name)) is None:
            slots = _lanes[name] = asyncio.Semaphore(self._lane_width)
        async with slots:
            return await self._pool.request("POST", path, body, **options)
