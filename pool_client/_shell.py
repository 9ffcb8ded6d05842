"""A shell that keeps its state between commands."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

from pool_client import _background
from pool_client._transport import Transport, new_key
from pool_protocol import operations as op
from pool_protocol.errors import PoolError
from pool_protocol.wire import ExecResult


class Shell:
    """It comes from `Box.shell`. Run one command at a time in it."""

    def __init__(
        self,
        transport: Transport,
        lease_id: str,
        run: Callable[..., Awaitable[ExecResult]],
        start: dict[str, Any],
    ) -> None:
        self._transport = transport
        self._lease_id = lease_id
        self._run = run
        self._start = start
        self._id = new_key()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await _background.release(self._forget())

    async def exec(self, /, command: str, **options: Any) -> ExecResult:
        """As `Box.exec`, in the folder and with the variables that earlier commands left."""
        for name in options.keys() & self._start.keys():
            raise TypeError(f"{name!r} belongs to the whole shell: give it to `box.shell`")
        return await self._run(command, shell=self._id, **self._start, **options)

    async def _forget(self) -> None:
        with suppress(PoolError):  # Its state goes with the lease in any case.
            await self._transport.call(
                op.CLOSE_SHELL,
                {"user": self._start["user"]},
                lease_id=self._lease_id,
                shell=self._id,
            )
