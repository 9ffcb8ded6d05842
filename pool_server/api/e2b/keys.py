"""The API key is the pool's token. A sandbox's access token is derived from it, and not stored."""

import contextlib
import hmac

from aiohttp import web

from pool_protocol.errors import Unauthorized
from pool_server.api.access import Access
from pool_server.config.server import AccessSettings


class Keys:
    def __init__(self, access: Access, settings: AccessSettings) -> None:
        self._access = access
        self.own_token = access.own_token
        self._token = settings.token.get_secret_value().strip().encode() if settings.token else b""

    def check_api_key(self, request: web.Request) -> None:
        # The SDK always sends some key, so a wrong one leaves the caller to its address.
        if any(hmac.compare_digest(key, self._token) for key in _readings(request) if key):
            return
        try:
            self._access.admit_by_address(request)
        except Unauthorized:
            raise Unauthorized("set E2B_API_KEY to the pool's SWE_POOL_TOKEN") from None

    def access_token(self, sandbox_id: str) -> str:
        return hmac.digest(self._token, b"e2b sandbox " + _raw(sandbox_id), "sha256").hex()

    def opened_sandbox(self, request: web.Request) -> str:
        """The id of the sandbox that a request names, if it has that sandbox's token."""
        if not self._token:  # Then anyone could work out an access token.
            self._access.admit_by_address(request)
        sandbox_id = request.headers.get("E2b-Sandbox-Id", "")
        sent = _raw(request.headers.get("X-Access-Token", ""))
        if not (sandbox_id and hmac.compare_digest(sent, self.access_token(sandbox_id).encode())):
            raise Unauthorized(
                "send E2b-Sandbox-Id, and that sandbox's own token as X-Access-Token"
            )
        return sandbox_id


def _readings(request: web.Request) -> list[bytes]:
    """Some SDKs take only `e2b_` and hex digits, so the token may come behind that, or in hex."""
    key = _raw(request.headers.get("X-API-Key", ""))
    readings = [key, key.removeprefix(b"e2b_")]
    with contextlib.suppress(ValueError):
        readings.append(bytes.fromhex(readings[1].decode()))
    return readings


def _raw(header: str) -> bytes:
    return header.encode(errors="surrogateescape")
