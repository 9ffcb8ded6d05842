"""Containers of the pool's own. Each ends with its input, so a killed server leaves none behind."""

import contextlib
from typing import Any

import docker
import docker.errors

from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.stream import Hijacked


async def start(engine: Engine, label: str, config: dict[str, Any]) -> Hijacked:
    """`label` is a `KEY=VALUE` that no other running container has."""
    own = {
        "Cmd": [],
        "Labels": dict([label.split("=", 1)]),
        "OpenStdin": True,
        "StdinOnce": True,
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "AutoRemove": True,
            "PidMode": "host",
            "UsernsMode": "host",
            "CapDrop": ["ALL"],
            "ReadonlyRootfs": True,
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
            **config["HostConfig"],
        },
    }

    def create(api: docker.APIClient) -> str:
        remove(api, label)
        return str(api.create_container_from_config(config | own)["Id"])

    name, stream = await engine.call(Lane.CONTAINERS, create), Hijacked(engine)
    try:
        await stream.open(f"containers/{name}/attach?stream=1&stdin=1&stdout=1&stderr=1")
        await engine.call(Lane.CONTAINERS, lambda api: api.start(name))
    except BaseException:
        stream.close()
        raise
    return stream


def remove(api: docker.APIClient, label: str) -> None:
    """The engine removes one that ends, but not one that never started."""
    ours: dict[str, Any] = {"label": label}
    for row in api.containers(all=True, filters=ours):
        try:
            api.remove_container(row["Id"], force=True)
        except docker.errors.APIError:  # It is on its way out.
            with contextlib.suppress(OSError):
                api.wait(row["Id"], timeout=3, condition="removed")
