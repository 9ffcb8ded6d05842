"""What the engine can tell of a container in which nothing runs: who ended it, and its files."""

import contextlib
import io
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import aiohttp

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime import ContainerState
from pool_server.runtime.docker.engine import Engine, Refusal

_KILLED = 137
_LOST_BY_THE_ENGINE = (-1, 255)
_NOT_A_FOLDER = ("not a directory", "too many links", "too many levels", "no such file")


async def explain_end(
    engine: Engine, state: ContainerState, inspected: dict[str, Any]
) -> ContainerState:
    """Say whether a stopped container may have ended itself.

    A SIGKILL can come from either side, so it counts only if the engine saw it and did not send it.
    """
    found = inspected["State"]
    if found["Status"] not in ("exited", "stopped"):
        return state
    events, status = await _events(engine, state.id), found["ExitCode"]
    if events & {"kill", "stop"} or status in _LOST_BY_THE_ENGINE:
        return replace(state, out_of_memory=False, reason="it was stopped from outside the pool")
    if status != _KILLED:
        return replace(state, ended_inside=True, reason=f"its first process exited with {status}")
    if not events & {"die", "died"}:
        return state
    return replace(
        state,
        ended_inside=True,
        killed_at=datetime.fromisoformat(found["FinishedAt"]).timestamp(),
        reason=state.reason if state.out_of_memory else "its first process was killed",
    )


async def copy_folder(engine: Engine, name: str, folder: str) -> AsyncGenerator[bytes]:
    try:
        async with request(engine, f"containers/{name}/archive", 60, path=f"{folder}/.") as reply:
            async for piece in reply.content.iter_any():
                yield piece
    except Refusal as refusal:
        if refusal.http_status != 404 and not refusal.mentions(*_NOT_A_FOLDER):
            raise


async def _events(engine: Engine, container_id: str) -> set[str]:
    """Empty where the engine has forgotten: Docker keeps 256 events, until it restarts."""
    until = f"{time.time():.6f}"
    filters = json.dumps({"container": [container_id], "type": ["container"]})
    try:
        async with request(engine, "events", 5, filters=filters, since="1", until=until) as reply:
            return {json.loads(line).get("Action") for line in (await reply.text()).splitlines()}
    except (EngineUnavailable, ValueError):
        return set()


@contextlib.asynccontextmanager
async def request(
    engine: Engine,
    route: str,
    silence: float | None,
    *,
    body: bytes | None = None,
    headers: Mapping[str, str] = {},
    **query: str,
) -> AsyncIterator[aiohttp.ClientResponse]:
    """docker-py reads these streams with no time limit, in a thread that cannot be cancelled."""
    where = engine.endpoint
    if where.path:
        connector: aiohttp.BaseConnector = aiohttp.UnixConnector(where.path)
        url = "http://engine"
    else:
        connector = aiohttp.TCPConnector(ssl=where.tls or False)
        host = f"[{where.host}]" if ":" in where.host else where.host
        url = f"{'https' if where.tls else 'http'}://{host}:{where.port}"
    timeout = aiohttp.ClientTimeout(connect=silence, sock_read=silence)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.request(
                "GET" if body is None else "POST",
                f"{url}/v{engine.api_version}/{route}",
                params=query,
                data=body and io.BytesIO(body),
                headers={"Accept-Encoding": "identity", **headers},
                read_bufsize=1 << 20,
            ) as reply,
        ):
            if reply.status != 200:
                raise Refusal(reply.status, await reply.text())
            yield reply
    except (aiohttp.ClientError, OSError) as error:
        raise engine.unreachable(error) from error
