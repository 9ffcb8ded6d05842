"""How the conformance suite reaches a runtime.

`--runtime NAME` loads the module NAME beside this one. Its `backend()` is a context manager,
entered once a session, that gives a `Backend`.
"""

from contextlib import AbstractContextManager
from typing import Protocol

from tests.support.pools import PoolProcess


class Backend(Protocol):
    kills_whole_containers: bool
    """Whether one process that passes the memory limit ends its whole container."""
    can_become_root: bool
    """Whether a command can run as root in an image whose user is another."""
    has_allow_lists: bool
    can_copy: bool
    """Whether files can be had from a container in which nothing runs."""

    def pool(self, *flags: str) -> AbstractContextManager[PoolProcess]:
        """A running pool on this runtime. Its `containers()` must ask the runtime itself."""

    def provide(self, image: str) -> str:
        """Make an image of the machine's Docker engine available, and return its name there."""

    def volumes(self, container_id: str | None = None) -> set[str] | None:
        """The volumes of one container, or all. None if the runtime makes none for a VOLUME."""
