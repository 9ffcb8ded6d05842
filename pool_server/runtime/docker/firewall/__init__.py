"""`public` and `allow`, as nftables rules inside each container's own network namespace.

A container starts with no network, gets its rules, and only then joins the bridge. It lacks the
capability to change them, and they last exactly as long as it does. The host's rules are not used.
"""

import asyncio
import ipaddress
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from pool_protocol.errors import ContainerLost, PoolError
from pool_protocol.network import PUBLIC, Destination, Range, contains
from pool_server.runtime import ContainerSpec
from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.firewall import nftables as nft
from pool_server.runtime.docker.firewall.helper import Helper, cannot_enforce
from pool_server.runtime.docker.firewall.program import addresses_seen_by
from pool_server.runtime.network import PRIVATE, look_up

log = structlog.get_logger()
Names = Mapping[str, Sequence[str]]
_PAST_THE_FILTER = {"ALL", "NET_ADMIN", "NET_RAW"}
_LOOK_UP_AGAIN_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Rules:
    allowed: list[bytes]
    public: list[bytes]
    """Empty under `none`."""
    names: Names
    """For /etc/hosts, so that the container uses the very addresses that it may reach."""


class Firewall:
    def __init__(
        self, engine: Engine, helper: Helper, cap_add: Sequence[str], network_allow: Sequence[str]
    ) -> None:
        self._engine = engine
        self._helper = helper
        self._cap_add = set(cap_add)
        self._always = [Destination.parse(entry) for entry in network_allow]
        self._always_names: dict[str, Sequence[str]] = {}
        self._look_up_at = 0.0
        self._looking_up = asyncio.Lock()

    async def plan(self, spec: ContainerSpec) -> Rules:
        """Raises `BadRequest` where the rules would not hold."""
        survey = await self._helper.ask()
        # On Podman the helper could not tell a namespace that such a container made from its own.
        unsafe = _PAST_THE_FILTER | ({"SYS_ADMIN"} if self._helper.on_podman else set())
        if too_able := sorted(unsafe & self._cap_add):
            raise cannot_enforce(
                f"a container with {too_able[0]} can get past the filter",
                "Take that out of --cap-add",
            )
        allowed = [Destination.parse(entry) for entry in spec.allow]
        wanted = _names_in(allowed)
        names: Names = dict(zip(wanted, await asyncio.gather(*map(look_up, wanted)), strict=True))
        if spec.network == PUBLIC or spec.may_open:
            names = {**await self._operators_names(), **names}
        public = await self._public(survey, names) if spec.network == PUBLIC else []
        return Rules(_accepting(allowed, names), public, names)

    async def _public(self, survey: Mapping[str, Any], names: Names) -> list[bytes]:
        lookups = [Destination(ipaddress.ip_network(each), 53) for each in survey["name_servers"]]
        # Dropped and not refused: some tasks' tests expect a private address to time out.
        closed = [nft.to(each) + nft.DROP for each in await self._closed(survey["host"])]
        return [*_accepting([*lookups, *self._always], names), *closed, nft.ACCEPT]

    async def install(self, container: Mapping[str, Any], rules: Rules) -> None:
        """`container` is as the engine describes it: running, and on no network."""
        batch = nft.Batch(_table(container))
        batch.add_table()
        batch.add_chain("allowed", rules.allowed)
        batch.add_chain("public", rules.public)
        output = [nft.LOOPBACK + nft.ACCEPT, nft.NEIGHBOUR_DISCOVERY + nft.ACCEPT]
        output += [nft.jump("allowed"), nft.jump("public"), nft.TCP + nft.RESET]
        batch.add_chain("output", output, on_output=True)
        await self._send(container, batch, first=True)

    async def narrow(
        self, container: Mapping[str, Any], network: str, allow: Sequence[str]
    ) -> None:
        """The rules keep no state, so this also cuts connections that are open."""
        names: dict[str, list[str]] = {}
        for entry in container["HostConfig"].get("ExtraHosts") or ():
            name, _, address = entry.partition(":")
            names.setdefault(name, []).append(address)
        batch = nft.Batch(_table(container))
        batch.replace_rules("allowed", _accepting(map(Destination.parse, allow), names))
        public = await self._public(await self._helper.ask(), names) if network == PUBLIC else []
        batch.replace_rules("public", public)
        await self._send(container, batch, first=False)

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

    async def _closed(self, host: Sequence[str]) -> list[Range]:
        """The private ranges, both machines' addresses, and those of the engine's containers."""
        networks = await self._engine.call(Lane.QUICK, lambda api: api.networks())
        pools = (pool for each in networks for pool in (each.get("IPAM") or {}).get("Config") or ())
        subnets = [pool["Subnet"] for pool in pools if pool.get("Subnet")]
        own = await asyncio.to_thread(addresses_seen_by, "self")
        found = {ipaddress.ip_network(each, strict=False) for each in {*host, *own, *subnets}}
        others = (each for each in found if not any(contains(known, each) for known in PRIVATE))
        return [*PRIVATE, *(each for each in others if not each.is_loopback)]

    async def _operators_names(self) -> Names:
        """A name that cannot be looked up keeps its last addresses, and holds up no lease."""

        async def refresh(name: str) -> None:
            try:
                self._always_names[name] = await look_up(name)
            except PoolError as error:
                if name not in self._always_names:
                    log.warning("--network-allow has a name with no address", error=str(error))
                    self._always_names[name] = ()

        async with self._looking_up:
            if time.monotonic() >= self._look_up_at:
                await asyncio.gather(*map(refresh, _names_in(self._always)))
                self._look_up_at = time.monotonic() + _LOOK_UP_AGAIN_SECONDS
        return self._always_names


def _table(container: Mapping[str, Any]) -> str:
    """Its own name, so that a change that is meant for one container cannot apply to another."""
    return f"swe-pool-{container['Id'][:16]}"


def _names_in(destinations: Iterable[Destination]) -> list[str]:
    return sorted({each.host for each in destinations if isinstance(each.host, str)})


def _accepting(destinations: Iterable[Destination], names: Names) -> list[bytes]:
    rules = []
    for each in destinations:
        hosts = names.get(each.host, ()) if isinstance(each.host, str) else [each.host]
        ports = (
            [kind + nft.to_port(each.port) for kind in (nft.TCP, nft.UDP)] if each.port else [b""]
        )
        for host in hosts:
            rules += [nft.to(ipaddress.ip_network(host)) + port + nft.ACCEPT for port in ports]
    return rules
