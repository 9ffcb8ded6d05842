"""One held stream to `supervisor.sh`: the fast path. It runs one job at a time."""

import asyncio
import random
import secrets
import time
from collections.abc import AsyncIterable
from dataclasses import dataclass
from typing import Self

from pool_server.runtime import STDERR, STDOUT, Runtime, Stream
from pool_server.sandbox.jobs import Job, request, supervisor
from pool_server.sandbox.lifeline import Lifeline
from pool_server.sandbox.output import Capture, Sink
from pool_server.sandbox.patience import Patience

KILLED = 137
_CHUNK = 1 << 20
_OPEN_TIMEOUT = 30
# The container enforces timeouts. This much later, we stop trusting it to.
_GRACE = 10


@dataclass(slots=True)
class Ending:
    status: int
    timed_out: bool = False
    oom_kills: int = 0
    """How many processes the container has ever lost for want of memory."""
    left_a_job: bool = False


class Refused(Exception):
    """The job did not start, for its `login`, `cwd` or `env`. The channel is still good."""


class Broken(Exception):
    """The channel is of no more use."""

    def __init__(self, status: int | None, *, silent: bool = False, said: str = "") -> None:
        self.status = status
        """The supervisor's exit status, if it is known to have exited."""
        self.silent = silent
        self.said = said


class Splitter:
    """Takes the supervisor's marks out of one of the two streams."""

    def __init__(self, nonce: str) -> None:
        self._opening = b"\1" + nonce.encode()
        self.held = b""

    def feed(self, data: bytes) -> list[bytes | list[str]]:
        """Output as bytes and marks as their words, in order."""
        data, self.held = self.held + data, b""
        parts: list[bytes | list[str]] = []
        while (start := data.find(self._opening)) >= 0 and (end := data.find(b"\2", start)) >= 0:
            parts += data[:start], data[start + len(self._opening) : end].decode().split()
            data = data[end + 1 :]
        if start < 0:  # The piece may end in the first bytes of a mark.
            start = data.rfind(b"\1", -len(self._opening))
            if start >= 0 and not self._opening.startswith(data[start:]):
                start = -1
        if start >= 0:
            data, self.held = data[:start], data[start:]
        parts.append(data)
        return parts


class Channel:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._tag = self._refusal = ""
        self._lifeline: Lifeline | None = None
        self._deadline: asyncio.Timeout | None = None
        self._patience: Patience | None = None
        """Until a job has started, or to the end of one that must make progress."""
        self._must_progress = self._output_is_progress = False
        self.oom_kills_at_start = self.uid = 0
        self.running: tuple[str, str] | None = None
        """The pid and tag of a job that has started and not ended."""

    @classmethod
    async def open(
        cls, runtime: Runtime, container: str, user: str | None, bash: str, preamble: str = ""
    ) -> Self:
        nonce = secrets.token_hex(8)
        argv, source = supervisor(bash, nonce, preamble)
        channel = cls(await runtime.open_stream(container, argv, user))
        said = Capture(2000)
        try:
            async with asyncio.timeout(_OPEN_TIMEOUT):
                await channel._stream.write(source)
                ready = await channel._read_until("ready", nonce, {STDOUT}, said, said)
        except BaseException as error:
            channel.close()
            if isinstance(error, Broken | TimeoutError):
                status = error.status if isinstance(error, Broken) else None
                silent = isinstance(error, TimeoutError)
                raise Broken(status, silent=silent, said=said.text().strip()) from None
            raise
        channel.oom_kills_at_start, channel.uid = map(int, ready[1:])
        return channel

    @property
    def closed(self) -> bool:
        return self._stream.closed

    @property
    def is_live(self) -> bool:
        return bool(self._lifeline and self._lifeline.attached)

    def close(self) -> None:
        self._stream.close()

    def expect_the_end(self) -> None:
        """For a job that was killed. A supervisor that it has stopped would never report that."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + _GRACE)

    async def run(self, job: Job, stdout: Sink, stderr: Sink) -> Ending:
        nonce = f"{random.getrandbits(64):016x}"
        self._tag = str(random.randrange(1 << 30, 1 << 31))
        self._refusal, self._lifeline = "", job.lifeline
        limit = job.timeout + job.warning + _GRACE
        self._patience, self._must_progress = Patience(), job.must_progress
        self._output_is_progress = not isinstance(stdout, Capture)  # Which soon drops the rest.
        try:
            async with asyncio.timeout(limit) as deadline:
                began, self._deadline = time.monotonic(), deadline
                await self._send(request(job, nonce, self._tag))
                if job.stdin is not None:
                    deadline.reschedule(None)  # The API drops a caller whose upload stalls.
                    await self._send_input(job.stdin)
                    began = time.monotonic()
                    deadline.reschedule(asyncio.get_running_loop().time() + limit)
                end = await self._read_until("end", nonce, {STDOUT, STDERR}, stdout, stderr)
        except TimeoutError:
            raise Broken(None, silent=True) from None
        finally:
            self._deadline = self._patience = None
        self.running = self._lifeline = None
        status, oom_kills, jobs_left = map(int, end[1:])
        timed_out = status == KILLED and time.monotonic() - began >= job.timeout
        if jobs_left:
            await self._cut_off_jobs(nonce)
        if self._refusal:
            raise Refused(self._refusal)
        return Ending(status, timed_out, oom_kills, left_a_job=bool(jobs_left))

    async def _send_input(self, source: bytes | AsyncIterable[bytes]) -> None:
        pending = bytearray()
        if isinstance(source, bytes):
            for start in range(0, len(source), _CHUNK):
                await self._send_chunk(source[start : start + _CHUNK])
        else:
            async for piece in source:  # Gathered, because each chunk costs a process.
                pending += piece
                if len(pending) >= _CHUNK:
                    await self._send_chunk(bytes(pending))
                    pending.clear()
        if pending:
            await self._send_chunk(bytes(pending))
        await self._send_chunk(b"")

    async def _send_chunk(self, data: bytes) -> None:
        await self._send(b"%d\n%s" % (len(data), data))

    async def _send(self, data: bytes) -> None:
        assert self._patience
        self._patience.sent(len(data))
        await self._patience.wait_for(self._stream.write(data))

    async def _receive(self) -> tuple[int, bytes] | None:
        if not (patience := self._patience):
            return await self._stream.read()
        piece = await patience.wait_for(self._stream.read())
        if piece and piece[0] == STDOUT and self.running and self._output_is_progress:
            patience.received(len(piece[1]))
        return piece

    async def _cut_off_jobs(self, nonce: str) -> None:
        """Have new relays made, and drop what background jobs wrote through the old ones."""
        try:
            async with asyncio.timeout(_GRACE):
                await self._stream.write(b"\n")
                await self._read_until("quiet", nonce, {STDOUT, STDERR}, None, None)
        except (Broken, TimeoutError):
            self.close()  # The job's result stands.

    async def _read_until(
        self, word: str, nonce: str, waiting: set[int], stdout: Sink | None, stderr: Sink | None
    ) -> list[str]:
        """Pass output on until each stream in `waiting` has the mark. Returns stdout's mark."""
        splitters = {STDOUT: Splitter(nonce), STDERR: Splitter(nonce)}
        sinks = {STDOUT: stdout, STDERR: stderr}
        found: list[str] = []
        while waiting:
            if (piece := await self._receive()) is None:
                raise Broken(await self._stream.exit_status())
            number, data = piece
            for part in splitters[number].feed(data) if number in splitters else ():
                if isinstance(part, bytes):
                    if part and (sink := sinks[number]):
                        await sink.write(part)
                elif part[0] == word:
                    waiting.discard(number)
                    sinks[number] = None
                    found = part if number == STDOUT else found
                else:
                    await self._hear(part)
            if self._lifeline and number in splitters and splitters[number].held:
                # Only more output tells this from the start of a mark, and a reader is waiting.
                await self._lifeline.order("nudge", number)
        return found

    async def _hear(self, mark: list[str]) -> None:
        if mark[0] == "start":
            self.running = (mark[1], self._tag)
            self._patience = self._patience if self._must_progress else None
        elif mark[0] == "refused":
            self._refusal = mark[1]
        if self._lifeline:
            await self._lifeline.hear(mark, self._stream)
