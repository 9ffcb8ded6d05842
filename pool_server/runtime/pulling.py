"""What a failed pull means. Engines pass on a registry's answer only as text."""

import re

from pool_protocol.errors import ImageNotFound, PoolError, PoolFull, RegistryUnavailable

_NO_SUCH_IMAGE = re.compile(
    r"(resolve|reading manifest|manifest for|repository|artifact) .*not found|image not found"
    r"|(manifest|name) unknown|repository .*does not exist|access denied|denied: |is denied"
    r"|: denied|unauthorized|403 forbidden|authentication required|no basic auth"
    r"|no match for platform|no matching manifest",
    re.IGNORECASE,
)
"""A bare "not found" or "denied" is too little: an engine's own store says those too."""
_NOT_THE_REGISTRY = re.compile(
    r"proxy authentication|host not found|permission denied", re.IGNORECASE
)
_THROTTLED = re.compile(
    r"too ?many ?requests|(rate|data|pull) limit|(rate|quota) exceeded|retry-after", re.IGNORECASE
)
_STORE_FAULT = re.compile(
    r"(lease|snapshot|ingest|content digest|blob)\b.*(not found|does not exist|no such file)",
    re.IGNORECASE,
)
"""As when a prune runs during the pull. The next try works."""


def pull_error(name: str, message: str, status: int | None = None, trouble: str = "") -> PoolError:
    """`trouble` is why the pull had no login."""
    # An image's name may hold any of the words that are looked for.
    said = re.sub(r"\S*/\S*[^\s:]", "NAME", message.replace(name, "NAME"))
    log_in = "run `docker login` as the pool's user"
    if trouble:
        log_in = f"mend this: {trouble}"
    if "no space left" in said.lower():
        return PoolFull(f"the engine's disk is too full to pull {name}: set --disk-budget")
    if _STORE_FAULT.search(said):
        return RegistryUnavailable(f"the engine lost its pull of {name}: {message}", retry_after=1)
    throttled = status == 429 or _THROTTLED.search(said)
    if not throttled and _NO_SUCH_IMAGE.search(said) and not _NOT_THE_REGISTRY.search(said):
        return ImageNotFound(
            f"the image {name} is not on this node or in its registry: check the name, "
            f"or {log_in} ({message})"
        )
    # The containerd store drops the registry's code, so any other refusal may be a 429.
    if throttled or "error from registry" in said:
        return RegistryUnavailable(
            f"the registry is throttling pulls of {name}: set --registry-mirror, "
            f"or {log_in} ({message})",
            retry_after=30,
        )
    return RegistryUnavailable(f"cannot pull {name} from its registry: {message}")
