"""The diff of a container in which nothing runs, from the engine's copy of its tree."""

import asyncio
import contextlib
import signal
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncGenerator

from pool_protocol.errors import EngineUnavailable, TooLarge
from pool_server.sandbox import tar_diff
from pool_server.sandbox.tree import MAX_DIFF, Base

MAX_TREE = 4 << 30
_TIMEOUT = 600


async def diff_of_copy(copy: AsyncGenerator[bytes], base: Base) -> str:
    """Raises `TooLarge` where the tree is to blame, and `EngineUnavailable` where we are."""
    sizes = (str(len(base.archive)), str(MAX_DIFF))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-Xutf8", tar_diff.__file__, *sizes),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
    )
    try:
        async with asyncio.timeout(_TIMEOUT):
            assert process.stdin
            process.stdin.write(base.archive)
            await _feed(process.stdin, copy)
            patch, complaint = await process.communicate()
    except TimeoutError:
        raise EngineUnavailable(f"the engine did not copy the tree in {_TIMEOUT} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    said = complaint.decode(errors="replace").strip()[-500:]
    if process.returncode == tar_diff.GAVE_UP:
        raise TooLarge(said)
    if process.returncode == -signal.SIGXCPU:
        raise TooLarge(f"comparing the tree takes more than {tar_diff.CPU_SECONDS} s of CPU")
    if process.returncode:
        raise EngineUnavailable(f"cannot compare the copy of the tree: {said or 'killed'}")
    return patch.decode()


async def _feed(stdin: asyncio.StreamWriter, copy: AsyncGenerator[bytes]) -> None:
    size = 0
    async with contextlib.aclosing(copy):
        async for piece in copy:
            if (size := size + len(piece)) > MAX_TREE:
                raise TooLarge(f"the tree is past {MAX_TREE >> 30} GiB")
            if stdin.is_closing():  # Its exit status says why.
                break
            stdin.write(piece)
            with contextlib.suppress(ConnectionError):
                await stdin.drain()
    stdin.close()
