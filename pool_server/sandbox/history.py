"""Hiding from a container's repositories all that came after the task's commit."""

from enum import StrEnum

from pool_protocol.errors import BadRequest
from pool_server.sandbox.sandbox import Sandbox


class Future(StrEnum):
    """Where a container had something to hide."""

    NOWHERE = "nowhere"
    IMAGE = "image"
    VOLUME = "volume"
    """No snapshot holds a volume, so each container must be cleaned."""


async def hide_future(sandbox: Sandbox, cwd: str, user: str | None, timeout: float) -> Future:
    """A repository that cannot be cleaned is a `BadRequest` that names it."""
    done = await sandbox.run_program(["hide_future"], cwd, user=user, timeout=timeout)
    if done.status != 0:
        raise BadRequest(
            f"hide_future: {done.message}\nMend the image, or lease it with its history by "
            "hide_future=false or --no-hide-future"
        )
    places = done.stdout.text().split()
    return Future.VOLUME if "volume" in places else Future.IMAGE if places else Future.NOWHERE
