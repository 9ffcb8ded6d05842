"""Changes to one nftables table, as the netlink messages that `nft` would send.

Neither the server's machine nor the engine's needs `nft`. The numbers are those of the kernel's
linux/netfilter/nf_tables.h.
"""

import socket
import struct

from pool_protocol.network import Range

_NEW_TABLE, _NEW_CHAIN, _NEW_RULE, _DELETE_RULE = 0xA00, 0xA03, 0xA06, 0xA08
_BATCH_BEGIN, _BATCH_END, _SUBSYSTEM = 16, 17, 10
_REQUEST, _ACKNOWLEDGE, _CREATE, _APPEND = 0x1, 0x4, 0x400, 0x800
_NESTED = 0x8000
_INET, _FAMILIES = 1, {4: 2, 6: 10}
_OUTPUT_HOOK = 3
_META_INTERFACE, _META_FAMILY, _META_PROTOCOL = 5, 15, 16
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_DESTINATION_OFFSETS = {4: 16, 6: 24}
_EQUAL, _AT_MOST, _AT_LEAST = 0, 3, 5
_DROP, _ACCEPT, _JUMP = 0, 1, -3
_TCP_RESET = 1
_VERDICT_REGISTER, _REGISTER = 0, 1

_Value = bytes | str | int | list[bytes]


def _attribute(kind: int, value: _Value) -> bytes:
    if isinstance(value, list):
        kind, value = kind | _NESTED, b"".join(value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    elif isinstance(value, int):
        value = struct.pack(">i", value)
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _attributes(*values: _Value | None) -> list[bytes]:
    """Numbered from 1, as the header lists them."""
    return [_attribute(kind, value) for kind, value in enumerate(values, 1) if value is not None]


def _expression(name: str, *values: _Value) -> bytes:
    return _attribute(1, _attributes(name, _attributes(*values)))


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", _REGISTER, operator, _attributes(value))


def _meta_is(key: int, value: bytes) -> bytes:
    return _expression("meta", _REGISTER, key) + _compare(_EQUAL, value)


def _field_between(header: int, offset: int, low: bytes, high: bytes) -> bytes:
    load = _expression("payload", _REGISTER, header, offset, len(low))
    if low == high:
        return load + _compare(_EQUAL, low)
    return load + _compare(_AT_LEAST, low) + _compare(_AT_MOST, high)


def _verdict(code: int, chain: str | None = None) -> bytes:
    return _expression("immediate", _VERDICT_REGISTER, _attributes(None, _attributes(code, chain)))


def _protocol(number: int) -> bytes:
    return _meta_is(_META_PROTOCOL, bytes([number]))


# A rule is its matches and then its verdict, joined with +.
ACCEPT, DROP = _verdict(_ACCEPT), _verdict(_DROP)
RESET = _expression("reject", _TCP_RESET)
TCP, UDP = _protocol(socket.IPPROTO_TCP), _protocol(socket.IPPROTO_UDP)
LOOPBACK = _meta_is(_META_INTERFACE, struct.pack("=I", 1))
NEIGHBOUR_DISCOVERY = _protocol(socket.IPPROTO_ICMPV6) + _field_between(
    _TRANSPORT_HEADER, 0, bytes([130]), bytes([143])
)
"""IPv6 cannot find its router without these. Only the kernel can send them."""


def jump(chain: str) -> bytes:
    return _verdict(_JUMP, chain)


def to(addresses: Range) -> bytes:
    return _meta_is(_META_FAMILY, bytes([_FAMILIES[addresses.version]])) + _field_between(
        _NETWORK_HEADER,
        _DESTINATION_OFFSETS[addresses.version],
        addresses.network_address.packed,
        addresses.broadcast_address.packed,
    )


def to_port(port: int) -> bytes:
    return _field_between(_TRANSPORT_HEADER, 2, port.to_bytes(2), port.to_bytes(2))


class Batch:
    """The kernel applies all of it at once, or none."""

    def __init__(self, table: str) -> None:
        self._table = table
        self._messages: list[tuple[int, int, list[bytes]]] = []

    def add_table(self) -> None:
        self._messages.append((_NEW_TABLE, _CREATE, _attributes(self._table)))

    def add_chain(self, name: str, rules: list[bytes], *, on_output: bool = False) -> None:
        """With `on_output`, every outgoing packet meets it, and is dropped unless accepted."""
        hook = (_attributes(_OUTPUT_HOOK, 0), _DROP, None, "filter") if on_output else ()
        self._messages.append((_NEW_CHAIN, _CREATE, _attributes(self._table, None, name, *hook)))
        self._append(name, rules)

    def replace_rules(self, chain: str, rules: list[bytes]) -> None:
        self._messages.append((_DELETE_RULE, 0, _attributes(self._table, chain)))
        self._append(chain, rules)

    def encode(self) -> bytes:
        """The kernel answers the last message, and any that fails."""
        *rest, (kind, flags, body) = self._messages
        messages = (*rest, (kind, flags | _ACKNOWLEDGE, body))
        changes = b"".join(_message(*each, family=_INET) for each in messages)
        return _message(_BATCH_BEGIN, 0, []) + changes + _message(_BATCH_END, 0, [])

    def _append(self, chain: str, rules: list[bytes]) -> None:
        for rule in rules:
            body = _attributes(self._table, chain, None, [rule])
            self._messages.append((_NEW_RULE, _CREATE | _APPEND, body))


def _message(kind: int, flags: int, attributes: list[bytes], family: int = 0) -> bytes:
    body = struct.pack(">BxH", family, 0 if family else _SUBSYSTEM) + b"".join(attributes)
    return struct.pack("=IHHII", 16 + len(body), kind, _REQUEST | flags, 0, 0) + body
