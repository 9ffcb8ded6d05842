"""The settings of `--runtime docker`."""

from pool_server.config.node import RuntimeSettings


class DockerSettings(RuntimeSettings):
    """Docker"""

    docker_host: str | None = None
    """The engine, as `unix://` or `tcp://`. Default: `DOCKER_HOST`, else the Docker context, else
    the usual socket, else rootless Docker's."""
    oci_runtime: str | None = None
    """A runtime that the engine knows, such as gVisor's `runsc`."""
    registry_mirror: str | None = None
    """A registry to try first for Docker Hub's images, as `HOST[:PORT][/PATH]`."""
