"""A command that runs while its caller reads its output and writes to its input."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from shlex import join

from pool_protocol.errors import BadRequest, OutcomeUnknown, PoolError
from pool_protocol.fields import MAX_SECONDS
from pool_protocol.processes import POLL_SECONDS, ProcessInfo, StartRequest
from pool_server.sandbox.backlog import Backlog, StreamName
from pool_server.sandbox.channel import Splitter
from pool_server.sandbox.commands import ARGV_COMMAND, CANNOT_RUN, run_logged_in
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.lifeline import Lifeline
from pool_server.sandbox.output import Capture
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox, Wrecked, WreckedByMemory

_COMMAND_KEPT = 16384
_EXCERPT = 16 << 10
# A terminal's bash is a new one. It needs the profile's functions, such as `conda`.
_SCRIPT_ON_TERMINAL = """set -- "${@:1:3}" "$BASH" -c 'eval "$1"; shift; eval "set --; $1"' \\
    bash "$(builtin declare -f)" "$4"
"""


@dataclass(frozen=True, slots=True)
class _Sink:
    take: Callable[[bytes], Awaitable[None]]

    async def write(self, data: bytes) -> None:
        await self.take(data)


class LiveProcess:
    def __init__(
        self, request: StartRequest, cwd: str, backlog: Backlog, may_show: Callable[[], bool]
    ) -> None:
        """Output is thrown away unless `may_show`."""
        self.backlog = backlog
        self._excerpt = Capture(_EXCERPT)
        self.ready = asyncio.Event()
        """Set once it has started, or has failed to."""
        self._may_show = may_show
        self._lifeline = Lifeline()
        self._writing = asyncio.Lock()
        self._input_open = True
        self._mid_line = False
        self._terminal = ""
        self._nonce = secrets.token_hex(8)
        self._splitter = Splitter(self._nonce)
        self._info = ProcessInfo(
            id=secrets.token_hex(8),
            pid=0,
            command=_shortened(request.command),
            cwd=cwd,
            user=request.user,
            tty=request.tty,
            tag=request.tag,
            started_at=time.time(),
        )

    @property
    def info(self) -> ProcessInfo:
        self._info.output_start, self._info.output_end = self.backlog.start, self.backlog.end
        return self._info

    async def run(self, sandbox: Sandbox, request: StartRequest, env: Mapping[str, str]) -> None:
        """To the process's end. If it raises before there is a pid, the process never ran."""
        info, job, oom_kills = self._info, self._job(request, env), sandbox.oom_kills
        stdout = _Sink(self._from_terminal if info.tty else lambda data: self._keep("stdout", data))
        stderr = _Sink(lambda data: self._keep("stderr", data))
        minder = asyncio.create_task(self._mind(request))
        try:
            ending = await run_logged_in(sandbox, job, stdout, stderr)
            info.returncode = -1 if ending.timed_out else ending.status
            info.timed_out, info.oom_killed = ending.timed_out, ending.oom_kills > oom_kills
            if not info.tty:
                info.pid = self._lifeline.pid
            elif not info.pid:
                raise BadRequest(f"tty: no terminal could be made: {self._excerpt.text().strip()}")
        except PoolError as error:
            if not info.pid or not isinstance(error, Wrecked) or isinstance(error, WreckedByMemory):
                broke = isinstance(error, OutcomeUnknown)
                info.error = "the connection to its container broke" if broke else str(error)
                raise
            await self._keep("stderr", f"[swe-pool: {error}]\n".encode())  # As for a command.
            info.returncode = CANNOT_RUN
        except asyncio.CancelledError:
            info.error = "its lease or the server came to an end"
            raise
        finally:
            minder.cancel()
            self._lifeline.let_go()
            info.running = False
            self.backlog.close()
            self.ready.set()

    def take_excerpt(self) -> str:
        """The head and the tail of its output, once."""
        excerpt, self._excerpt = self._excerpt, Capture(2)
        return excerpt.text()

    async def write(self, data: bytes, *, close: bool) -> bool:
        """False if the process did not make room in time. Then nothing was written."""
        async with contextlib.AsyncExitStack() as turn:
            try:
                async with asyncio.timeout(POLL_SECONDS):
                    await turn.enter_async_context(self._writing)
                    if self._input_open and (data or self._info.tty):
                        await self._lifeline.has_room.wait()
            except TimeoutError:
                return False
            if data:
                if not self._lifeline.attached:
                    raise BadRequest("data: the process has ended, and takes no more input")
                if not self._input_open:
                    raise BadRequest("data: the process's input is closed")
                self._mid_line = not data.endswith((b"\n", b"\r"))
            if close and self._input_open and self._info.tty:
                # Ctrl-D ends a line, and then the input. `script` drops the last of a closed pipe.
                data += b"\4\4" if self._mid_line else b"\4"
            self._input_open &= not close
            if data:
                await self._lifeline.write(data)
            if close and not self._info.tty:
                await self._lifeline.order("close")
            return True

    async def signal(self, name: str) -> None:
        if name == "KILL":
            self.backlog.stop_waiting()
            await self._lifeline.order("kill")
        else:
            await self._lifeline.order("signal", name, self._info.pid)

    async def resize(self, columns: int, rows: int) -> None:
        if not self._terminal:
            raise BadRequest("process_id: this process has no terminal: start it with tty")
        await self._lifeline.order("resize", self._terminal, columns, rows)

    def _job(self, request: StartRequest, env: Mapping[str, str]) -> Job:
        command, timeout = request.command, request.timeout or MAX_SECONDS
        job = Job("", timeout, self._info.cwd, env=env, user=request.user, lifeline=self._lifeline)
        if not request.tty:
            if isinstance(command, str):
                return replace(job, command=command, login=True, new_bash=True)
            return replace(job, command=ARGV_COMMAND, args=command)
        job = replace(job, command=program("terminal"), env={"TERM": "xterm-256color", **env})
        args = (self._nonce, str(request.columns), str(request.rows))
        if isinstance(command, list):
            return replace(job, args=(*args, *command))
        # Not as arguments: `run_logged_in` may need those for itself.
        setup = f"set -- {join((*args, command))}\n{_SCRIPT_ON_TERMINAL}"
        return replace(job, command=setup + job.command, login=True)

    async def _mind(self, request: StartRequest) -> None:
        await self._lifeline.started.wait()
        if not request.tty:
            self._info.pid = self._lifeline.pid
            self.ready.set()
        if not request.stdin:
            await self.write(b"", close=True)
        # The container needs no clock of its own: if the server dies, so does the process.
        await asyncio.sleep((request.timeout or MAX_SECONDS) + 0.002)  # Timers may round down.
        await self.signal("KILL")

    async def _from_terminal(self, data: bytes) -> None:
        for part in [data] if self._terminal else self._splitter.feed(data):
            if isinstance(part, bytes):
                await self._keep("stdout", part)
            elif not self._terminal:
                self._info.pid, self._terminal = int(part[0]), part[1]
                self.ready.set()
        if self._terminal and self._splitter.held:
            held, self._splitter.held = self._splitter.held, b""
            await self._keep("stdout", held)

    async def _keep(self, stream: StreamName, data: bytes) -> None:
        if self._may_show():
            await self._excerpt.write(data)
            await self.backlog.append(stream, data)


def _shortened(command: str | list[str]) -> str | list[str]:
    if isinstance(command, str):
        return command[:_COMMAND_KEPT]
    return "\0".join(command)[:_COMMAND_KEPT].split("\0")
