"""What a registry's complaint means, whichever program passed it on."""

from pool_protocol.errors import ImageNotFound, PoolError, PoolFull, RegistryUnavailable

_THROTTLED = ("toomanyrequests", "too many requests", "rate limit")
_MISSING = (
    "not found",
    "manifest unknown",
    "name unknown",
    "does not exist",
    "no matching manifest",
    "denied",
    "unauthorized",
    "authentication required",
    "no basic auth credentials",
)


def pull_error(name: str, message: str) -> PoolError:
    lowered = message.lower()
    if any(phrase in lowered for phrase in _THROTTLED):
        return RegistryUnavailable(
            f"the registry is throttling pulls of {name}: run `docker login` as the pool's user, "
            f"or set --registry-mirror ({message})",
            retry_after=30,
        )
    if "no space left" in lowered:
        return PoolFull(f"the engine's disk is too full to pull {name}: set --disk-budget")
    if any(phrase in lowered for phrase in _MISSING):
        return ImageNotFound(
            f"the image {name} is not on this node or in its registry: check the name, "
            f"or run `docker login` as the pool's user ({message})"
        )
    return RegistryUnavailable(f"cannot pull {name} from its registry: {message}")
