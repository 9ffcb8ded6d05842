"""For adapters that keep connections or limits of their own. Most need only `Pool`.

The client has one event loop a process, on a thread of its own. What lives there outlasts the
callers' loops, and goes on while they block.
"""

from pool_client._background import block_on, release, release_later
from pool_client._background import call as in_background
from pool_client._endpoint import DEFAULT_URL, Endpoint
from pool_client._retry import CONNECT_TIMEOUT

__all__ = [
    "CONNECT_TIMEOUT",
    "DEFAULT_URL",
    "Endpoint",
    "block_on",
    "in_background",
    "release",
    "release_later",
]
