"""What the API server's refusal of a new pod means for the caller."""

import re

from pool_protocol.errors import BadRequest, PoolError, PoolFull
from pool_server.runtime.kubernetes.api import Refusal

# The pool's own rights, and a namespace or quota that is not ready. Anything else that is
# forbidden is forbidden for what the pod asks, and would be again.
_NOT_ABOUT_THE_POD = re.compile(
    r"cannot create resource|being terminated|service ?account|status unknown for quota"
    r"|not yet ready"
)
_FOR_CAPABILITIES = (
    ". Drop --cap-add, or label the namespace pod-security.kubernetes.io/enforce=privileged"
)


def why_not_created(refusal: Refusal) -> PoolError:
    message = refusal.message
    if "exceeded quota" in message:
        return PoolFull(f"the namespace's quota is used up: {message}")
    if "violates PodSecurity" in message and "non-default capabilities" in message:
        return BadRequest(f"{refusal}{_FOR_CAPABILITIES}")
    # A webhook chooses its own reason, or gives none.
    if refusal.reason in ("Invalid", "BadRequest") or re.search(r"denied (the )?request", message):
        return BadRequest(str(refusal))
    if refusal.reason == "Forbidden" and not _NOT_ABOUT_THE_POD.search(message):
        return BadRequest(str(refusal))
    return refusal
