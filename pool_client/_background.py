"""One event loop a process, on a thread of its own, started at first use.

It runs whatever must not depend on a caller's loop: blocking calls, calls by clients that nobody
closes, heartbeats and releases.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ParamSpec, Protocol, TypeVar
from weakref import WeakSet

from pool_protocol.errors import PoolUnreachable

P = ParamSpec("P")
T = TypeVar("T")

EXIT_GRACE = 2.0
"""Seconds that each step of the process's exit may take."""
RELEASE_GRACE = 5.0
"""Seconds that a caller waits for a release, which then goes on without it."""


class _DaemonExecutor(ThreadPoolExecutor):
    """The stock executor refuses work, such as a name lookup, once the main thread has ended."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, name="swe-pool-client-io", daemon=True).start()
        return future


class Releasable(Protocol):
    def close_leases(self) -> Coroutine[Any, Any, None]: ...


class BackgroundLoop:
    def __init__(self) -> None:
        # Not the policy's loop: a forked child must be able to leave this one untouched.
        self.loop = asyncio.SelectorEventLoop()
        self.loop.set_default_executor(_DaemonExecutor())
        self.closers: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self.holds: WeakSet[Releasable] = WeakSet()
        """The blocks that are open. A daemon thread may still be in one when the process exits."""
        self.releases: set[Future[None]] = set()
        self.exiting = False
        self.thread = threading.Thread(
            target=self.loop.run_forever, name="swe-pool-client", daemon=True
        )
        self.thread.start()

    def stop(self) -> None:
        self.exiting = True
        with suppress(TimeoutError, KeyboardInterrupt):
            asyncio.run_coroutine_threadsafe(self._wind_up(), self.loop).result(3 * EXIT_GRACE)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join(EXIT_GRACE)
        if not self.thread.is_alive():
            self.loop.close()

    async def _wind_up(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_GRACE):
                await asyncio.gather(
                    *(hold.close_leases() for hold in list(self.holds)),
                    *map(asyncio.wrap_future, self.releases.copy()),
                    return_exceptions=True,
                )
        with suppress(TimeoutError):
            async with asyncio.timeout(EXIT_GRACE):
                for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
                    task.cancel()
                await asyncio.gather(*others, return_exceptions=True)
        for close in self.closers:
            await close()


_lock = threading.Lock()
_current: BackgroundLoop | None = None


def background() -> BackgroundLoop:
    global _current
    if _current is None:
        with _lock:
            if _current is None:
                _current = BackgroundLoop()
    return _current


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `work` on the background loop. Cancelling the future cancels it."""
    runner = background()
    if runner.exiting and threading.current_thread() is not runner.thread:
        work.close()
        raise _exiting()
    return asyncio.run_coroutine_threadsafe(work, runner.loop)


async def call(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on the background loop, from any loop."""
    if asyncio.get_running_loop() is background().loop:
        return await work
    return await asyncio.wrap_future(submit(work))


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work` in this thread. On Ctrl-C, cancel it and let it clean up first."""
    ended = threading.Lock()
    ended.acquire()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.release()

    if threading.current_thread() is background().thread:
        work.close()
        raise RuntimeError("a blocking call cannot be made from the client's own thread")
    if background().exiting:
        work.close()
        raise _exiting()
    future = submit(watched())
    try:
        return future.result()
    except BaseException:
        if background().exiting:
            raise _exiting() from None
        if future.cancel():
            ended.acquire(timeout=RELEASE_GRACE + 1)
        raise


def release_later(work: Coroutine[Any, Any, None]) -> Future[None]:
    """Start `work`, and have the process wait briefly for it before it exits."""
    releases, future = background().releases, submit(work)
    releases.add(future)
    future.add_done_callback(releases.discard)
    return future


async def release(work: Coroutine[Any, Any, None]) -> None:
    """Run `work` to its end, whatever becomes of the caller, who waits only briefly for it."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def on_end(_: object) -> None:
        with suppress(RuntimeError):  # The caller's loop may be closed by now.
            loop.call_soon_threadsafe(ended.set)

    release_later(work).add_done_callback(on_end)
    with suppress(TimeoutError):
        async with asyncio.timeout(RELEASE_GRACE):
            await ended.wait()


def abandon(inherited: object) -> None:
    """In a forked child, keep an object of the parent's from ever being finalised.

    Its sockets and its epoll set are shared, so closing them here would deafen the parent.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _exiting() -> BaseException:
    if threading.current_thread().daemon:
        return SystemExit()  # Ends the thread without a traceback.
    return PoolUnreachable("this process is exiting, and its connections to the pool are closed")


def _start_afresh() -> None:
    global _current, _lock
    if _current is not None:
        abandon(_current)
    _current, _lock = None, threading.Lock()


def _stop() -> None:
    if _current is not None:
        _current.stop()


# At import, so that it runs after the exit handlers of the code that imports us.
atexit.register(_stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
