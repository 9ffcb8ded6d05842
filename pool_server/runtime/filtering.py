"""`public` and `allow`, as nftables rules for a container's own network namespace."""

import asyncio
import ipaddress
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import structlog

from pool_protocol.errors import PoolError
from pool_protocol.network import PUBLIC, Destination, contains
from pool_server.runtime import ContainerSpec
from pool_server.runtime import nftables as nft
from pool_server.runtime.network import PRIVATE, look_up

log = structlog.get_logger()
Names = Mapping[str, Sequence[str]]
PAST_THE_FILTER = frozenset({"ALL", "NET_ADMIN", "NET_RAW"})
"""Capabilities with which the rules would not hold."""
_LOOK_UP_AGAIN_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Rules:
    allowed: list[bytes]
    public: list[bytes]
    """Empty under `none`."""
    names: Names
    """For /etc/hosts, so that the container uses the very addresses that it may reach."""

    def installing(self, table: str, before: Sequence[bytes] = ()) -> nft.Batch:
        """No allow list overrides the rules in `before`."""
        batch = nft.Batch(table)
        batch.add_table()
        batch.add_chain("allowed", self.allowed)
        batch.add_chain("public", self.public)
        output = [nft.LOOPBACK + nft.ACCEPT, nft.NEIGHBOUR_DISCOVERY + nft.ACCEPT, *before]
        output += [nft.jump("allowed"), nft.jump("public"), nft.TCP + nft.RESET]
        batch.add_chain("output", output, on_output=True)
        return batch

    def replacing(self, table: str) -> nft.Batch:
        """The rules keep no state, so this also cuts connections that are open."""
        batch = nft.Batch(table)
        batch.replace_rules("allowed", self.allowed)
        batch.replace_rules("public", self.public)
        return batch


class Policy:
    def __init__(self, network_allow: Sequence[str]) -> None:
        self._always = [Destination.parse(entry) for entry in network_allow]
        self._always_names: dict[str, Sequence[str]] = {}
        self._look_up_at = 0.0
        self._looking_up = asyncio.Lock()

    async def names(self, spec: ContainerSpec) -> Names:
        """The addresses of every name that such a container may ever reach."""
        wanted = _names_in(map(Destination.parse, spec.allow))
        names: Names = dict(zip(wanted, await asyncio.gather(*map(look_up, wanted)), strict=True))
        if spec.network == PUBLIC or spec.may_open:
            return {**await self._operators_names(), **names}
        return names

    def public(self, names: Names, name_servers: Iterable[str], near: Iterable[str]) -> list[bytes]:
        """`near` has the addresses and ranges that are closed besides the private ones."""
        lookups = [Destination(ipaddress.ip_network(each), 53) for each in name_servers]
        found = {ipaddress.ip_network(each, strict=False) for each in near}
        others = (each for each in found if not any(contains(known, each) for known in PRIVATE))
        closed = [*PRIVATE, *(each for each in others if not each.is_loopback)]
        # Dropped and not refused: some tasks' tests expect a private address to time out.
        dropped = [nft.to(each) + nft.DROP for each in closed]
        return [*_accepting([*lookups, *self._always], names), *dropped, nft.ACCEPT]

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


def allowing(allow: Sequence[str], names: Names) -> list[bytes]:
    return _accepting(map(Destination.parse, allow), names)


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
