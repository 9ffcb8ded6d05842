"""Nameless files, which go when the process does, however it ends."""

import os
import tempfile
from typing import IO

from pool_protocol.errors import TaskError


def scratch_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(dir=_folder())
    except OSError as error:
        raise no_room(error) from None


def no_room(error: OSError) -> TaskError:
    return TaskError(
        f"a working copy of the rows cannot be kept in {_folder() or 'TMPDIR'}: {error.strerror}. "
        "Set TMPDIR to a folder with room for it"
    )


def _folder() -> str | None:
    # /tmp is often held in memory, and /var/tmp is not.
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else None
