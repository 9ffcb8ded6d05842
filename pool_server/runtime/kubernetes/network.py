"""`none` and `public` as NetworkPolicies. A cluster may accept one and ignore it, so pods try."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_protocol.network import NONE, PUBLIC
from pool_server.runtime import Stream
from pool_server.runtime.kubernetes.api import CALL_SECONDS, Api, Refusal

POLICY_NAMES = {NONE: "swe-pool-no-network", PUBLIC: "swe-pool-public"}
_POLICIES = "/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
_DIAL = ("timeout", "0.3", "bash", "-pc", ': <>"/dev/tcp/$0/$1"')
_CONNECTED_REFUSED_OR_TIMED_OUT = (0, 1, 124)
_SETTLING_SECONDS = 5
"""How long a network plugin may take to apply a policy to a new pod."""


async def policy_as_owner(api: Api, network: str) -> dict[str, Any]:
    """A pod goes when its policy does. Amazon's plugin also filters only pods with an owner."""
    name = POLICY_NAMES[network]
    try:
        policy = await api.call("GET", f"{_POLICIES}/{name}")
    except Refusal as refusal:
        if refusal.reason not in ("NotFound", "Forbidden"):
            raise
        raise BadRequest(
            f"network {network!r} needs the NetworkPolicy {name} in the pool's namespace, and the "
            "right to read it. Apply network-policies.yaml and rbac.yaml of deploy/kubernetes"
        ) from None
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "name": name,
        "uid": policy["metadata"]["uid"],
    }


async def require_enforced(
    network: str, own_address: str, run: Callable[[Sequence[str]], Awaitable[Stream]]
) -> None:
    """Return once the pod fails to reach a listener in this server, which both policies forbid."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    while await _reaches(own_address, run):
        if time.monotonic() > deadline:
            raise BadRequest(
                f"network: this cluster does not enforce {network!r}, as a new pod reached the "
                f"pool at {own_address}. Install a network plugin that enforces NetworkPolicy, "
                "and remove other policies that let leases out, or choose the unfiltered `bridge` "
                "(--network, --eval-network)"
            )
        await asyncio.sleep(0.25)


async def _reaches(address: str, run: Callable[[Sequence[str]], Awaitable[Stream]]) -> bool:
    async with await asyncio.start_server(lambda _, peer: peer.close(), address, 0) as listener:
        stream = await run((*_DIAL, address, str(listener.sockets[0].getsockname()[1])))
        try:
            async with asyncio.timeout(CALL_SECONDS):
                while await stream.read():
                    pass
                status = await stream.exit_status()
        except TimeoutError:
            status = None
        finally:
            stream.close()
    if status is None:
        raise EngineUnavailable("the connection broke while a new pod's network was being tried")
    if status not in _CONNECTED_REFUSED_OR_TIMED_OUT:
        raise BadRequest("the image has no `timeout`, which the pool needs to try a pod's network")
    return status == 0
