"""Connections, shared by every client of a process, so that no client has any to close.

A loop has connections of its own only while an `async with` on it is there to close them. All
other calls use those of the background loop, which last until the process exits.
"""

import asyncio
import os

import aiohttp

from pool_client._background import abandon, background
from pool_protocol.sockets import connector


class Connections:
    """A session that closes when its last user leaves."""

    def __init__(self, trust_env: bool) -> None:
        self._key = (asyncio.get_running_loop(), trust_env)
        self.users = 0
        self.session = aiohttp.ClientSession(
            connector=connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=trust_env,
        )
        _open[self._key] = self

    async def leave(self) -> None:
        self.users -= 1
        if not self.users:
            _open.pop(self._key, None)
            await self.session.close()


_open: dict[tuple[asyncio.AbstractEventLoop, bool], Connections] = {}


def join(trust_env: bool) -> Connections | None:
    """The running loop's connections, if it has any. The caller must `leave` them."""
    loop = asyncio.get_running_loop()
    if (connections := _open.get((loop, trust_env))) is None:
        if loop is not background().loop:
            return None
        connections = Connections(trust_env)
        connections.users += 1
        background().closers.append(connections.session.close)
    connections.users += 1
    return connections


def enter(trust_env: bool) -> None:
    """Until `leave`, calls from the running loop skip the hop to the background thread."""
    if join(trust_env) is None:
        Connections(trust_env).users += 1


async def leave(trust_env: bool) -> None:
    # There are none in a child that was forked inside the block.
    if connections := _open.get((asyncio.get_running_loop(), trust_env)):
        await connections.leave()


def _start_afresh() -> None:
    if _open:
        abandon(_open.copy())
        _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
