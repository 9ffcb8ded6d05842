"""Who a container's commands run as.

Docker gives an exec the capabilities of the container's own user, and `no-new-privileges` keeps
root from gaining more. So a container starts as root, and a label names the image's user.
"""

import base64
import contextlib
import json
from typing import Any

import docker

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime import Trapped
from pool_server.runtime.docker.engine import Engine
from pool_server.runtime.docker.remains import request

USER_LABEL = "swe-pool.user"
_PIPE_OR_LINK = 1 << 25 | 1 << 27  # Bits of Go's FileMode.


def start_as_root(api: docker.APIClient, config: dict[str, Any]) -> None:
    image = api.inspect_image(config["Image"]).get("Config") or {}
    # A snapshot's own user is root, and it has its container's label.
    user = (image.get("Labels") or {}).get(USER_LABEL) or image.get("User")
    if user:
        config["User"], config["Labels"][USER_LABEL] = "0", user


def usual_user(container: dict[str, Any]) -> str:
    """Never empty. With no user named, a pipe at /etc/passwd hangs the engine while it has the
    container locked, and the container can then be neither read nor removed."""
    return str((container["Config"].get("Labels") or {}).get(USER_LABEL, "0"))


async def check_their_files(engine: Engine, name: str) -> None:
    """For an exec that got no answer. Newer engines read these first, and wait on a pipe."""
    for path in ("/etc/passwd", "/etc/group"):
        with contextlib.suppress(EngineUnavailable):
            async with request(engine, f"containers/{name}/archive", 5, path=path) as reply:
                found = json.loads(base64.b64decode(reply.headers["X-Docker-Container-Path-Stat"]))
            if found["mode"] & _PIPE_OR_LINK:
                raise Trapped(f"cannot start bash in the container: {path} is not a plain file")
