"""`public` and `allow`, as nftables rules inside each container's own network namespace.

A container starts with no network, gets its rules, and only then joins the bridge. It lacks the
capability to change them, and they last exactly as long as it does. The host's rules are not used.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from pool_protocol.errors import ContainerLost
from pool_protocol.network import PUBLIC
from pool_server.runtime import ContainerSpec
from pool_server.runtime import nftables as nft
from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.firewall.helper import Helper, cannot_enforce
from pool_server.runtime.docker.firewall.program import addresses_seen_by
from pool_server.runtime.filtering import PAST_THE_FILTER, Names, Policy, Rules, allowing


class Firewall:
    def __init__(
        self, engine: Engine, helper: Helper, cap_add: Sequence[str], network_allow: Sequence[str]
    ) -> None:
        self._engine = engine
        self._helper = helper
        self._cap_add = set(cap_add)
        self._policy = Policy(network_allow)

    async def plan(self, spec: ContainerSpec) -> Rules:
        """Raises `BadRequest` where the rules would not hold."""
        survey = await self._helper.ask()
        # On Podman the helper could not tell a namespace that such a container made from its own.
        unsafe = PAST_THE_FILTER | ({"SYS_ADMIN"} if self._helper.on_podman else set())
        if too_able := sorted(unsafe & self._cap_add):
            raise cannot_enforce(
                f"a container with {too_able[0]} can get past the filter",
                "Take that out of --cap-add",
            )
        names = await self._policy.names(spec)
        public = await self._public(survey, names) if spec.network == PUBLIC else []
        return Rules(allowing(spec.allow, names), public, names)

    async def install(self, container: Mapping[str, Any], rules: Rules) -> None:
        """`container` is as the engine describes it: running, and on no network."""
        await self._send(container, rules.installing(_table(container)), first=True)

    async def narrow(
        self, container: Mapping[str, Any], network: str, allow: Sequence[str]
    ) -> None:
        names: dict[str, list[str]] = {}
        for entry in container["HostConfig"].get("ExtraHosts") or ():
            name, _, address = entry.partition(":")
            names.setdefault(name, []).append(address)
        public = await self._public(await self._helper.ask(), names) if network == PUBLIC else []
        rules = Rules(allowing(allow, names), public, names)
        await self._send(container, rules.replacing(_table(container)), first=False)

    async def _send(self, container: Mapping[str, Any], batch: nft.Batch, *, first: bool) -> None:
        answer = await self._helper.ask(
            pid=container["State"]["Pid"],
            batch=batch.encode().hex(),
            first=first,
            loopback_is_up=not (first and self._helper.on_podman),
        )
        if answer["gone"]:
            raise ContainerLost("the container has stopped, or has left its network")
        if answer["error"]:
            raise cannot_enforce(
                f"the kernel refuses the rules ({answer['error']})",
                "Load the modules nf_tables and nft_reject_inet on the engine's machine, see that "
                "no security policy stops the helper container",
            )

    async def _public(self, survey: Mapping[str, Any], names: Names) -> list[bytes]:
        """It is closed to both machines' addresses, and to those of the engine's containers."""
        networks = await self._engine.call(Lane.QUICK, lambda api: api.networks())
        pools = (pool for each in networks for pool in (each.get("IPAM") or {}).get("Config") or ())
        subnets = [pool["Subnet"] for pool in pools if pool.get("Subnet")]
        own = await asyncio.to_thread(addresses_seen_by, "self")
        return self._policy.public(names, survey["name_servers"], {*survey["host"], *own, *subnets})


def _table(container: Mapping[str, Any]) -> str:
    """Its own name, so that a change that is meant for one container cannot apply to another."""
    return f"swe-pool-{container['Id'][:16]}"
