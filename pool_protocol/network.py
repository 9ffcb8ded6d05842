"""The names of the network policies, and the entries of an `allow` list."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field

NONE, PUBLIC = "none", "public"
Range = ipaddress.IPv4Network | ipaddress.IPv6Network

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")


@dataclass(frozen=True, slots=True)
class Destination:
    """One entry of an `allow` list. With no port, it means every port."""

    host: str | Range
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        host, port = text.lower(), None
        if match := _WITH_PORT.fullmatch(host):
            host, port = match[1] or match[2], int(match[3])
        if port is None or 0 < port < 65536:
            if len(host) < 254 and _NAME.fullmatch(host):
                return cls(host, port)
            try:
                if "%" not in host:
                    return cls(ipaddress.ip_network(host, strict=False), port)
            except ValueError:
                pass
        raise ValueError(
            f"{text[:300]!r} is not a host or a range with an optional port, such as "
            "llm.internal:8000, 10.1.0.0/16 or [fd00::5]:443"
        )

    def __str__(self) -> str:
        host = self.host
        if not isinstance(host, str):
            host = str(host.network_address if host.num_addresses == 1 else host)
        if self.port is None:
            return host
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def covers(self, other: "Destination") -> bool:
        if self.port not in (None, other.port):
            return False
        if isinstance(self.host, str) or isinstance(other.host, str):
            return self.host == other.host
        return contains(self.host, other.host)


def contains(outer: Range, inner: Range) -> bool:
    return inner.network_address in outer and inner.broadcast_address in outer


def _tidy(entries: list[str]) -> list[str]:
    """One spelling and order, so that equal lists share warm containers."""
    return sorted({str(Destination.parse(entry)) for entry in entries})


AllowList = Annotated[list[str], Field(max_length=64), AfterValidator(_tidy)]
