"""A typed client of any OpenEnv server, and of the pool's own environment."""

import asyncio
import re
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, Self, TypeVar, get_args, get_origin

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from pool_client import Box, Pool
from pool_client.openenv._provider import CONTAINER_PORT
from pool_client.openenv._socket import Session
from pool_client.toolkit import Endpoint, block_on, in_background, release, release_later
from pool_protocol.errors import PoolError
from pool_protocol.openenv import SweAction, SweObservation, SweState

A = TypeVar("A")
V = TypeVar("V")
S = TypeVar("S")


@dataclass(frozen=True)
class StepResult(Generic[V]):
    observation: V
    reward: float | None
    done: bool
    metadata: dict[str, Any] = field(default_factory=dict)


class EnvClient(Generic[A, V, S]):
    """One episode at a time, over `{base_url}/ws`. Any loop or thread may use it.

    A subclass of `EnvClient[Action, Observation, State]` gets its replies as those types, which
    may be anything that pydantic can read. The class itself gives dicts.
    """

    def __init__(
        self, base_url: str, token: str | None = None, *, message_timeout_s: float | None = None
    ) -> None:
        """By default a reply is awaited for as long as the server answers pings."""
        # Never SWE_POOL_TOKEN: this may be anybody's server.
        self._begin(Endpoint(base_url, token or ""), message_timeout_s)

    @classmethod
    async def from_docker_image(
        cls,
        image: str,
        *,
        pool: Pool | None = None,
        container_port: int = CONTAINER_PORT,
        env_vars: Mapping[str, str] | None = None,
        message_timeout_s: float | None = None,
        **options: Any,
    ) -> Self:
        """Host a server image on a pool, until the client is closed."""
        options["port"] = options.get("port") or container_port
        options["env"] = {**(options.get("env") or {}), **(env_vars or {})}
        box = await (pool or Pool()).open(image, **options)
        assert box.url
        client = cls(box.url, "", message_timeout_s=message_timeout_s)
        client._box = box
        return client

    @classmethod
    async def from_hub(cls, repo_id: str, *, tag: str = "latest", **options: Any) -> Self:
        """As `from_docker_image`, with the image of the Hugging Face Space `owner/name`."""
        name = re.sub(r"[^a-z0-9]", "-", repo_id.lower())
        return await cls.from_docker_image(f"registry.hf.space/{name}:{tag}", **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def sync(self) -> "SyncEnvClient[A, V, S]":
        return SyncEnvClient(self)

    async def reset(self, **options: Any) -> StepResult[V]:
        return self._result(await in_background(self._session.ask("reset", options)))

    async def step(self, action: A | Mapping[str, Any]) -> StepResult[V]:
        data = to_jsonable_python(dict(action) if isinstance(action, Mapping) else action)
        return self._result(await in_background(self._session.ask("step", data)))

    async def state(self) -> S:
        data = await in_background(self._session.ask("state"))
        state: S = self._readers()[1].validate_python(data)
        return state

    async def close(self) -> None:
        """End the episode, and the lease of a hosted server."""
        await release(self._close())

    def _begin(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._session = Session(endpoint, timeout)
        self._box: Box | None = None
        # An open socket holds its lease, so one that is forgotten must close.
        weakref.finalize(self, _close_later, self._session)

    async def _close(self) -> None:
        await asyncio.gather(self._session.close(), *([self._box.close()] if self._box else []))

    @classmethod
    @cache
    def _readers(cls) -> tuple[TypeAdapter[Any], TypeAdapter[Any]]:
        """For the observation and the state that a subclass has named."""
        bases = (base for each in cls.__mro__ for base in vars(each).get("__orig_bases__", ()))
        named = (get_args(base) for base in bases if get_origin(base) is EnvClient)
        _, observation, state = next(named, (Any, Any, Any))
        return TypeAdapter(observation), TypeAdapter(state)

    def _result(self, data: dict[str, Any]) -> StepResult[V]:
        observation = self._readers()[0].validate_python(data.get("observation") or {})
        done, metadata = bool(data.get("done")), data.get("metadata") or {}
        return StepResult(observation, data.get("reward"), done, metadata)


class SweEnv(EnvClient[SweAction, SweObservation, SweState]):
    """The pool's own tasks. `base_url` is `{pool}/openenv`, or an episode's URL.

    The pool and `token` default to SWE_ENV_SERVER_URL and SWE_POOL_TOKEN.
    """

    def __init__(
        self,
        base_url: str | None = None,
        token: str | None = None,
        *,
        message_timeout_s: float | None = None,
    ) -> None:
        endpoint = Endpoint(base_url, token)
        if not base_url:
            endpoint.url += "/openenv"
        self._begin(endpoint, message_timeout_s)


class SyncEnvClient(Generic[A, V, S]):
    """An `EnvClient` whose methods block."""

    def __init__(self, client: EnvClient[A, V, S]) -> None:
        self._twin = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def reset(self, **options: Any) -> StepResult[V]:
        return block_on(self._twin.reset(**options))

    def step(self, action: A | Mapping[str, Any]) -> StepResult[V]:
        return block_on(self._twin.step(action))

    def state(self) -> S:
        return block_on(self._twin.state())

    def close(self) -> None:
        block_on(self._twin.close())


def _close_later(session: Session) -> None:
    if session.is_open:
        with suppress(PoolError, SystemExit):  # The process is exiting.
            release_later(session.close())
