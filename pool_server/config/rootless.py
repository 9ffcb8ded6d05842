"""The settings of `--runtime rootless`."""

import os
from pathlib import Path

from pydantic import Field

from pool_server.config.docker import DockerSettings
from pool_server.config.group import Group
from pool_server.config.server import AccessSettings


class RootlessSettings(Group):
    """Rootless"""

    rootless_dir: Path = Field(default_factory=lambda: Path(f"/var/tmp/swe-pool-{os.getuid()}"))
    """Where images and containers' files lie, on the node's own disk. One user's pools may share
    it. Default: `/var/tmp/swe-pool-UID`."""
    archive_dir: Path = Field(default_factory=Path.cwd)
    """The folder below which an image may be named as `docker-archive:PATH`. Default: the
    server's working folder."""


class RootlessRuntimeSettings(RootlessSettings, DockerSettings, AccessSettings):
    """The groups that the runtime reads. It shares --registry-mirror with Docker."""
