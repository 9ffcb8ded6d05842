"""The container that measures the others. The server's user may not read the engine's folders."""

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

import structlog

from pool_protocol.errors import EngineUnavailable, PoolError
from pool_server.runtime import STDOUT
from pool_server.runtime.docker import sidecar
from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.firewall.image import PYTHON
from pool_server.runtime.docker.stream import Hijacked

log = structlog.get_logger()
METER_LABEL = "swe-pool.meter"
_PAUSE_AFTER_A_FAILURE = 10
_PROGRAM = (files(__package__).joinpath("program.py").read_text()).replace(
    "from pool_server.runtime.usage import bytes_used\n",
    files("pool_server.runtime").joinpath("usage.py").read_text(),
)


class Meter:
    """It starts when first asked, and then stays: a full disk may not let it start again."""

    def __init__(self, engine: Engine, image: Callable[[], Awaitable[str]], pool_name: str) -> None:
        self._engine = engine
        self._image = image
        self._label = f"{METER_LABEL}={pool_name}"
        self._starting = asyncio.Lock()
        self._stream: Hijacked | None = None
        self._reading: asyncio.Task[None] | None = None
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._next_try = 0.0
        self._tried = False
        self.failure = ""
        """Why it last could not start, or ended."""

    async def ask(self, seconds: float, **request: object) -> Any:
        stream, number = await self._running(), next(self._numbers)
        answered = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(seconds):
                await stream.write(json.dumps({"id": number, **request}).encode() + b"\n")
                answer = await answered
        except TimeoutError:
            answer = {"error": "it does not answer"}
        finally:
            del self._waiting[number]
        if "error" in answer:
            raise EngineUnavailable(f"the pool's disk meter failed: {answer['error']}")
        return answer["result"]

    async def close(self) -> None:
        if self._stream:
            self._stream.close()
        if self._tried:
            with contextlib.suppress(PoolError):
                await self._engine.call(Lane.HEALTH, lambda api: sidecar.remove(api, self._label))

    async def _running(self) -> Hijacked:
        async with self._starting:
            if self._stream and not self._stream.closed:
                return self._stream
            if time.monotonic() < self._next_try:
                raise EngineUnavailable(f"the pool's disk meter does not run: {self.failure}")
            self._tried = True
            try:
                config = _config(await self._image())
                stream = self._stream = await sidecar.start(self._engine, self._label, config)
            except PoolError as error:
                self._failed(str(error))
                raise EngineUnavailable(f"the pool's disk meter cannot start: {error}") from None
            self._reading = asyncio.create_task(self._read(stream))
            return stream

    async def _read(self, stream: Hijacked) -> None:
        pending = complaint = b""
        while piece := await stream.read():
            if piece[0] != STDOUT:
                complaint = (complaint + piece[1])[-500:]
                continue
            *lines, pending = (pending + piece[1]).split(b"\n")
            for answer in map(json.loads, lines):
                self._deliver(answer)
        if complaint:
            self._failed(complaint.decode(errors="replace").strip())
        for number in self._waiting:
            self._deliver({"id": number, "error": self.failure or "it was stopped"})

    def _deliver(self, answer: dict[str, Any]) -> None:
        if (waiting := self._waiting.get(answer["id"])) and not waiting.done():
            waiting.set_result(answer)

    def _failed(self, cause: str) -> None:
        if cause != self.failure:
            log.warning("the disk meter does not run", cause=cause)
        self.failure, self._next_try = cause, time.monotonic() + _PAUSE_AFTER_A_FAILURE


def _config(image: str) -> dict[str, Any]:
    return {
        "Image": image,
        "Entrypoint": [*PYTHON, _PROGRAM],
        "HostConfig": {
            "NetworkMode": "none",
            # To look through other processes' roots, into any folder, and at mapped files.
            "CapAdd": ["SYS_PTRACE", "DAC_READ_SEARCH", "SYS_ADMIN"],
            # The usual profile lets a container look only at other containers' processes.
            "SecurityOpt": ["no-new-privileges", "apparmor=unconfined"],
        },
    }
