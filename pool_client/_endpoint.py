"""Where a pool is, and the credentials for it, which go nowhere but into a header."""

import base64
import os

from yarl import URL

from pool_protocol.errors import BadRequest

DEFAULT_URL = "http://localhost:18090"


class Endpoint:
    def __init__(self, url: str | None, token: str | None) -> None:
        address = _parse(url or os.environ.get("SWE_ENV_SERVER_URL") or DEFAULT_URL)
        self.url = str(address.with_user(None)).rstrip("/")
        self.headers: dict[str, str] = {}
        self._secrets = [address.password, address.raw_password]
        if token is None and not (address.user or address.password):
            token = os.environ.get("SWE_POOL_TOKEN")
        if token := (token or "").strip():
            if not token.isprintable():
                raise BadRequest("the token holds a control character, which a header cannot carry")
            self.headers["Authorization"] = f"Bearer {token}"
            self._secrets.append(token)
        elif address.user or address.password:
            pair = f"{address.user or ''}:{address.password or ''}"
            encoded = base64.b64encode(pair.encode()).decode()
            self.headers["Authorization"] = f"Basic {encoded}"
            self._secrets.insert(0, encoded)

    def redact(self, text: str) -> str:
        """For text from elsewhere: a proxy's error page may quote the request."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text


def _parse(url: str) -> URL:
    try:
        address = URL(url.strip())
        (address.raw_host or "").encode("idna")  # As the resolver will.
    except ValueError:
        address = URL()
    # An "@" in the path is the end of a password that has a "/" in it.
    misplaced = address.query_string or address.fragment or "@" in address.path
    if address.scheme in ("http", "https") and address.host and not misplaced:
        return address
    shown = "the pool's URL" if "@" in url or "?" in url else f"the pool's URL {url!r}"
    raise BadRequest(
        f"{shown} is not of the form http[s]://[user:password@]host[:port][/prefix], "
        "with any special character in the password percent-encoded"
    )
