"""The default of `--network-allow`."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from pool_protocol.network import Destination

_URL_VARIABLES = {
    "ALL_PROXY",
    "CONDA_CHANNEL_ALIAS",
    "GOPROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NPM_CONFIG_REGISTRY",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_INDEX_URL",
    "PIP_PROXY",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
}
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks4": 1080, "socks5": 1080, "socks5h": 1080}


def proxies_and_indexes(*environments: Mapping[str, str]) -> list[str]:
    """The hosts and ports that the usual variables send downloads to."""
    found = set()
    for name, value in (pair for each in environments for pair in each.items()):
        if name.upper() not in _URL_VARIABLES:
            continue
        if "://" not in value and name.upper().endswith("_PROXY"):
            value = f"http://{value}"
        for word in re.findall(r"[a-z0-9]+://[^\s,|]+", value):
            try:
                url = urlsplit(word)
                if url.hostname and url.scheme in _DEFAULT_PORTS:
                    port = url.port or _DEFAULT_PORTS[url.scheme]
                    found.add(str(Destination.parse(f"[{url.hostname}]:{port}")))
            except ValueError:
                continue  # The tool that reads it will not get far either.
    return sorted(found)
