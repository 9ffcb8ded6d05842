"""Who may call what."""

import base64
import binascii
import hashlib
import hmac
import ipaddress
import secrets
import socket
from collections.abc import Callable, Container
from functools import partial
from urllib.parse import urlsplit

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import SecretStr

from pool_protocol.errors import Forbidden, Unauthorized
from pool_protocol.operations import Level
from pool_server.config.server import AccessSettings, is_loopback

_PRIVATE_DOMAINS = (".svc", ".cluster.local", ".internal", ".home.arpa")
"""Nobody on the internet can have a name in these, nor one with no dot."""


def needs(level: Level) -> Callable[[Handler], Handler]:
    """Mark a handler that needs less than full access."""

    def mark(handler: Handler) -> Handler:
        copy = partial(handler)  # One handler may serve routes of several levels.
        copy.access_level = level  # type: ignore[attr-defined]
        return copy

    return mark


class Access:
    def __init__(self, settings: AccessSettings, container_addresses: Container[str] = ()) -> None:
        self._settings = settings
        self._containers = container_addresses
        self.own_token = secrets.token_hex(32)
        """For the server's calls to itself, on behalf of a caller that it has let in."""
        self._own = _digest_of(SecretStr(self.own_token))
        self._full = _digest_of(settings.token)
        self._read = _digest_of(settings.read_token)
        self._open = not (settings.token or settings.allow_from)
        self._names = {name.lower().rstrip(".") for name in settings.allow_hosts}
        if settings.allow_from:  # It may ask a name server, once, before the pool serves.
            self._names |= {
                settings.host.lower(),
                socket.gethostname().lower(),
                socket.getfqdn().lower(),
            }
        self._loopback_only = settings.on_loopback and not settings.token

    def check(self, request: web.Request) -> None:
        if _peer(request) in self._containers:
            raise Forbidden("a leased container may not call the pool")
        self._refuse_web_pages(request)
        needed = getattr(request.match_info.handler, "access_level", Level.FULL)
        if needed is not Level.PUBLIC and self._level(request) < needed:
            raise Forbidden("this token is read-only")

    def _refuse_web_pages(self, request: web.Request) -> None:
        host, origin = request.headers.get(hdrs.HOST, ""), request.headers.get(hdrs.ORIGIN)
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise Forbidden("Origin: a web page from elsewhere may not call the pool")
        # A page can also point its own name at this machine.
        if self._loopback_only and host and not _names_loopback(host):
            raise Forbidden("Host: with no token, this pool answers only to a loopback name")

    def _level(self, request: web.Request) -> Level:
        sent = _sent_token(request)
        if sent is not None:
            digest = hashlib.sha256(sent).digest()
            if hmac.compare_digest(digest, self._full) or hmac.compare_digest(digest, self._own):
                return Level.FULL
            if hmac.compare_digest(digest, self._read):
                return Level.READ
            if self._full:
                raise Unauthorized("the token is wrong: set SWE_POOL_TOKEN to the server's")
        self.admit_by_address(request)
        return Level.FULL

    def admit_by_address(self, request: web.Request) -> None:
        """Raise unless this caller needs no token."""
        peer = _peer(request)
        if self._open or self._is_allowed(peer):
            # A browser at a trusted address may be showing a page whose name now leads here.
            if hdrs.ORIGIN in request.headers and _may_be_a_strangers(request.host):
                raise Forbidden("Origin: with no token, a web page must name the pool by address")
            # Its GET has no Origin, so only the name gives it away.
            host = request.headers.get(hdrs.HOST, "")
            if host and not self._open and not self._cannot_be_rebound(host):
                raise Forbidden(
                    f"Host: {_name_in(host)[:100]!r} is not a name of this pool: add it to the "
                    "pool's --allow-hosts, call the pool by its address, or send a token"
                )
            return
        if self._full:
            raise Unauthorized("this pool needs a token: set SWE_POOL_TOKEN to the server's")
        raise Forbidden(f"the address {peer} is not in this pool's --allow-from")

    def _cannot_be_rebound(self, host: str) -> bool:
        if not _may_be_a_strangers(host):
            return True
        name = _name_in(host)
        is_private = bool(name) and ("." not in name or name.rstrip(".").endswith(_PRIVATE_DOMAINS))
        return is_private or name.rstrip(".") in self._names

    def _is_allowed(self, peer: str) -> bool:
        try:
            address = ipaddress.ip_address(peer)
        except ValueError:
            return False
        return any(address in network for network in self._settings.allow_from)


def _peer(request: web.Request) -> str:
    return (request.remote or "").removeprefix("::ffff:")


def _digest_of(token: SecretStr | None) -> bytes:
    """Digests are compared, so that the time taken does not even tell a token's length."""
    return hashlib.sha256(token.get_secret_value().strip().encode()).digest() if token else b""


def _sent_token(request: web.Request) -> bytes | None:
    scheme, _, value = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    token = value.strip().encode(errors="surrogateescape")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(token).partition(b":")[2]
        except binascii.Error:
            return b""
    return token if scheme else None


def _names_loopback(host: str) -> bool:
    # The usual case comes first, without the parsing.
    return host.startswith("127.0.0.1:") or is_loopback(_name_in(host))


def _may_be_a_strangers(host: str) -> bool:
    try:
        ipaddress.ip_address(_name_in(host))
    except ValueError:
        return not _names_loopback(host)
    return False


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
