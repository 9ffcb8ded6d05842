"""Joins this program's standard streams to a process in a container."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import threading
import tty
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import CancelledError

from pool_client import OutputLost, PoolError, Process


@contextlib.asynccontextmanager
async def until_hung_up() -> AsyncIterator[None]:
    """A closed window or a SIGTERM ends the block in order, so that its lease is released."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as end:

            def hang_up() -> None:
                with contextlib.suppress(RuntimeError):  # The block is ending already.
                    end.reschedule(0)

            for number in (signal.SIGHUP, signal.SIGTERM):
                loop.add_signal_handler(number, hang_up)
            yield


async def attach(process: Process) -> int:
    """Until the process ends. Returns its status."""
    with contextlib.ExitStack() as undo:
        if process.info.tty:
            undo.enter_context(_raw())
            undo.callback(asyncio.create_task(_follow_size(process)).cancel)
        loop = asyncio.get_running_loop()
        threading.Thread(target=_send_input, args=(process, loop), daemon=True).start()
        await _show_output(process)
    return await process.wait()


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    """Every key goes to the container, Ctrl-C too."""
    usual = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # What was typed ahead stays.
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The window may be gone.
            termios.tcsetattr(0, termios.TCSADRAIN, usual)


async def _show_output(process: Process) -> None:
    offset = 0
    while True:
        try:
            async for chunk in process.chunks(offset):
                await asyncio.to_thread(_show, chunk.stream, chunk.data)
            return
        except OutputLost:  # This terminal was stopped for a long time.
            offset = (await process.refresh()).output_end
            await asyncio.to_thread(_show, "stderr", b"\r\n[swe-pool: some output was lost]\r\n")


def _show(stream: str, data: bytes) -> None:
    target = (sys.stdout if stream == "stdout" else sys.stderr).buffer
    target.write(data)
    target.flush()


def _send_input(process: Process, loop: asyncio.AbstractEventLoop) -> None:
    """In a thread, since a loop cannot watch a file. The reader of the output reports errors."""
    with contextlib.suppress(OSError, RuntimeError, CancelledError):
        while data := os.read(0, 1 << 16):
            asyncio.run_coroutine_threadsafe(process.write(data), loop).result()
        asyncio.run_coroutine_threadsafe(process.close_stdin(), loop).result()


async def _follow_size(process: Process) -> None:
    changed = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, changed.set)
    while await changed.wait():
        changed.clear()
        with contextlib.suppress(PoolError, OSError):
            await process.resize(*os.get_terminal_size(0))
