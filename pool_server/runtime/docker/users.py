"""Who a container's commands run as.

Docker gives an exec the capabilities of the container's own user, and `no-new-privileges` keeps
root from gaining more. So a container starts as root, and a label names the image's user.
"""

from typing import Any

import docker

USER_LABEL = "swe-pool.user"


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
