"""Connections that notice a peer which vanished without a word."""

import socket
from contextlib import suppress
from typing import Any

import aiohttp

_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


def connector(**options: Any) -> aiohttp.TCPConnector:
    """With a limit, queued allocations could take every connection, and hold up the closes that
    they wait for. There are never more connections than calls at once."""
    return aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket, **options)


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        with suppress(AttributeError, OSError):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
