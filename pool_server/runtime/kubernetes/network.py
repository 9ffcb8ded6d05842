"""`none` and `public` as NetworkPolicies. A cluster may accept one and ignore it, so pods try."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.resources import files

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_protocol.network import NONE, PUBLIC
from pool_server.runtime import POOL_LABEL, STDOUT, Stream
from pool_server.runtime.kubernetes.api import CALL_SECONDS, Api, Json, Refusal
from pool_server.runtime.kubernetes.manifest import NETWORK_LABEL

Run = Callable[[Sequence[str]], Awaitable[Stream]]

POLICY_NAMES = {NONE: "swe-pool-no-network", PUBLIC: "swe-pool-public"}
SETTLING_SECONDS = 15
"""How long a network plugin may take to apply a policy to a new pod."""
_POLICIES = "/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
_DIAL = ("bash", "-pc", files(__package__).joinpath("dial.sh").read_text(), "swe-pool")


class Networks:
    def __init__(self, api: Api, pool: str) -> None:
        self._api = api
        self._pool = pool
        self._ever_enforced: set[str] = set()

    async def policy_as_owner(self, network: str) -> Json:
        """A pod goes when its policy does. Amazon's plugin also filters only pods with an owner."""
        name = POLICY_NAMES[network]
        try:
            found = (await self._api.call("GET", _POLICIES))["items"]
        except Refusal as refusal:
            if refusal.reason != "Forbidden":
                raise
            found = []
        policies = {policy["metadata"]["name"]: policy for policy in found}
        if name not in policies:
            raise BadRequest(
                f"network {network!r} needs the NetworkPolicy {name} in the pool's namespace, and "
                "the right to list policies. Apply network-policies.yaml and rbac.yaml of "
                "deploy/kubernetes"
            )
        labels = {POOL_LABEL: self._pool, NETWORK_LABEL: network}
        for other, policy in policies.items():
            if opens_by_accident(policy["spec"], labels):
                raise BadRequest(
                    f"network: policies add up, and the NetworkPolicy {other} would let "
                    f"{network!r} leases out. Name the label {NETWORK_LABEL} in its podSelector: "
                    "with DoesNotExist to leave leases out, or with a value to include them"
                )
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "name": name,
            "uid": policies[name]["metadata"]["uid"],
        }

    async def require_enforced(self, network: str, run: Run) -> None:
        """Return once the pod fails to reach what it would reach without its policy."""
        deadline = time.monotonic() + SETTLING_SECONDS
        while reached := await self._reached(network, run):
            if time.monotonic() > deadline:
                raise self._not_enforced(network, " and ".join(reached))
            await asyncio.sleep(0.25)
        self._ever_enforced.add(network)

    def _not_enforced(self, network: str, reached: str) -> BadRequest | EngineUnavailable:
        if network in self._ever_enforced:
            return EngineUnavailable(
                f"a new {network!r} pod still reached {reached} after {SETTLING_SECONDS} s, though "
                "earlier pods were held: look at the network plugin on its node"
            )
        public = f"list any public address of the cluster in the `except` of {POLICY_NAMES[PUBLIC]}"
        return BadRequest(
            f"network: this cluster does not enforce {network!r}, as a new pod reached {reached}. "
            "Install a network plugin that enforces NetworkPolicy, "
            + (f"and {public}, " if network == PUBLIC else "")
            + "or choose the unfiltered `bridge` (--network, --eval-network)"
        )

    async def _reached(self, network: str, run: Run) -> list[str]:
        address = await self._api.own_address()
        # Pods may have no route to a server outside the cluster, but all have one to the API.
        # Its address can be a public one, so `public` tries it only for want of a better.
        api = ["api"] if network == NONE or not self._api.credentials.in_pod else []
        async with await asyncio.start_server(lambda _, peer: peer.close(), address, 0) as listener:
            port = listener.sockets[0].getsockname()[1]
            return (await _output(await run([*_DIAL, f"{address}/{port}", *api]))).split()


def opens_by_accident(policy: Json, labels: Mapping[str, str]) -> bool:
    """Whether it lets such a pod out, though its author did not speak of leases' networks."""
    selector = policy.get("podSelector", {})
    terms = selector.get("matchExpressions", []) + [
        {"key": key, "operator": "In", "values": [value]}
        for key, value in selector.get("matchLabels", {}).items()
    ]

    def holds(term: Json) -> bool:
        value = labels.get(term["key"])
        found = value in term["values"] if term.get("values") else value is not None
        return found == (term["operator"] in ("In", "Exists"))

    lets_out = "Egress" in policy["policyTypes"] and bool(policy.get("egress"))
    return lets_out and all(term["key"] != NETWORK_LABEL and holds(term) for term in terms)


async def _output(stream: Stream) -> str:
    said, status = b"", None
    try:
        async with asyncio.timeout(CALL_SECONDS):
            while piece := await stream.read():
                said = (said + piece[1])[:1000] if piece[0] == STDOUT else said
            status = await stream.exit_status()
    except TimeoutError:
        pass
    finally:
        stream.close()
    if status != 0:
        raise EngineUnavailable("the trial of a new pod's network did not finish")
    return said.decode(errors="replace")
