"""What a container may reach, in terms that every runtime shares."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_protocol.network import NONE, PUBLIC, Destination, Range
from pool_server.runtime import ContainerSpec

PRIVATE: tuple[Range, ...] = tuple(
    map(
        ipaddress.ip_network,
        (
            "0.0.0.0/8",
            "10.0.0.0/8",
            "100.64.0.0/10",
            "168.63.129.16/32",  # Azure's services for the host.
            "169.254.0.0/16",
            "172.16.0.0/12",
            "192.0.0.0/24",
            "192.168.0.0/16",
            "224.0.0.0/3",  # Multicast, reserved and broadcast.
            "64:ff9b:1::/48",
            "fc00::/7",
            "fe80::/9",
            "ff00::/8",
        ),
    )
)
"""What `public` never reaches unless it is allowed."""

_LOOKUP_SECONDS = 10
_ADDRESSES_OF_A_NAME = 8
# A lookup cannot be cancelled, so a dead name server must not fill the threads that others use.
_LOOKUPS = ThreadPoolExecutor(8, "lookup")


def require_narrower(old: ContainerSpec, network: str, allow: Sequence[str]) -> None:
    if old.network not in (NONE, PUBLIC):
        raise BadRequest(
            f"network: the pool does not filter {old.network!r}, so it cannot narrow it: "
            "lease with `none` or `public`"
        )
    if network not in (old.network, NONE):
        raise BadRequest(
            f"network: the lease has {old.network!r}, which can only be narrowed to `none`: "
            "allocate a new lease"
        )
    granted = [Destination.parse(entry) for entry in old.allow]
    for entry in allow:
        if not any(each.covers(Destination.parse(entry)) for each in granted):
            raise BadRequest(
                f"allow: {entry} is not within the lease's list {list(old.allow)}, "
                "which can only be narrowed: allocate a new lease"
            )


def require_reachable(allow: Sequence[str]) -> None:
    for entry in allow:
        host = Destination.parse(entry).host
        if not isinstance(host, str) and (host.is_loopback or host.is_unspecified):
            raise _means_itself(entry)


def _means_itself(entry: str) -> BadRequest:
    return BadRequest(
        f"allow: inside a lease, {entry} means the lease itself: give another address of that "
        "machine"
    )


async def look_up(name: str) -> list[str]:
    """A name's addresses, less those that inside a container would mean the container itself."""
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            answers = await asyncio.get_running_loop().run_in_executor(
                _LOOKUPS, socket.getaddrinfo, name, None, 0, socket.SOCK_STREAM
            )
    except OSError as error:
        if isinstance(error, TimeoutError) or error.errno == socket.EAI_AGAIN:
            raise EngineUnavailable(f"allow: no name server answers for {name}") from None
        raise BadRequest(
            f"allow: the pool's machine cannot look up {name}: check it, or give its address"
        ) from None
    addresses = dict.fromkeys(ipaddress.ip_address(answer[4][0]) for answer in answers)
    if usable := [str(each) for each in addresses if not (each.is_loopback or each.is_unspecified)]:
        return usable[:_ADDRESSES_OF_A_NAME]
    raise _means_itself(name)
