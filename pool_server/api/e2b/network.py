"""From E2B's rules for outgoing traffic to the pool's `network` and `allow`."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from pool_protocol.errors import BadRequest
from pool_protocol.network import Destination
from pool_server.api.e2b.calls import Message, NotServed

_EVERYTHING = {"0.0.0.0/0", "::/0"}


class Rules(Message):
    allow_internet_access: bool | None = None
    allow_out: list[str] = Field([], max_length=64)
    deny_out: list[str] = []
    rules: Any = None
    egress_proxy: Any = None
    dns_servers: Any = None

    def check(self) -> None:
        if self.rules or self.egress_proxy or self.dns_servers:
            raise NotServed("network rules, egress proxies or name servers")
        if self.deny_out and not _EVERYTHING.intersection(self.deny_out):
            raise NotServed("deny lists", "deny 0.0.0.0/0, and allow what the sandbox needs")

    @property
    def internet(self) -> bool:
        """E2B gives it unless told otherwise, and there an allowed entry beats a denied one."""
        closed = self.allow_internet_access is False or self.deny_out
        return not closed or bool(_EVERYTHING.intersection(self.allow_out))

    @property
    def allow(self) -> list[str]:
        # As an entry of `allow`, all addresses would include the private ones.
        return [entry for entry in self.allow_out if entry not in _EVERYTHING]


def within(asked: Sequence[str], granted: Sequence[str]) -> list[str]:
    """E2B's entries have no ports, so a host that was granted with a port keeps only that port."""
    kept = []
    for entry in asked:
        try:
            wanted = Destination.parse(entry)
        except ValueError as error:
            raise BadRequest(f"allow_out: {error}") from None
        parts = [each for each in granted if wanted.covers(Destination.parse(each))]
        if any(Destination.parse(each).covers(wanted) for each in granted):
            parts = [entry]
        if not parts:
            raise BadRequest(
                f"allow_out: a sandbox's network can only be narrowed, and it was not granted "
                f"{entry}: add /allow={entry.replace('/', '%2F')} to E2B_API_URL"
            )
        kept += parts
    return kept
