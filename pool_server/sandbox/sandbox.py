"""Runs jobs in one container, over channels that a job is free to destroy."""

import asyncio
import contextlib
import math
import random
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Sequence,
)
from dataclasses import dataclass
from typing import Self

from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    EngineUnavailable,
    OutcomeUnknown,
    PoolError,
    PoolFull,
)
from pool_server.runtime import Runtime, Trapped
from pool_server.sandbox.channel import KILLED, Broken, Channel, Ending, Refused
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture, Sink
from pool_server.sandbox.programs import program

MAX_JOBS = 32
PROGRAM_TIMEOUT = 600
_IDLE_CHANNELS = 4
_FOLDERS_KEPT = 16
_OPEN_PAUSES = (0, 0.05, 0.2, 0.5, 1)
_LACKS_A_PROGRAM = 64
_DYING_SECONDS = 2
_PROMPT_SECONDS = 5
_TOO_SHORT_TO_FILL = 0.05
_BASH = "/bin/bash"
"""Not the first in the image's PATH, which a user may be able to supply for root to run."""


class OutOfMemory(ContainerLost):
    """The container as a whole was killed for passing its memory limit."""


class Wrecked(ContainerLost):
    """What ran in the container has ended it, or broken it. Its files may still be there."""


class FolderGone(Wrecked):
    """The agent has removed the folder that a job was to start in."""


class WreckedByMemory(Wrecked, OutOfMemory):
    pass


class OutOfDisk(Wrecked):
    """The container reached its disk limit, and was removed with its files."""

    def as_refusal(self) -> PoolError:
        """For a container in which only the task's own scripts have run."""
        return BadRequest(f"disk: too little to prepare the task: {self}")


class FilledTheNode(OutOfDisk):
    """The node had less room than the limit, and this container took most of it."""

    def as_refusal(self) -> PoolError:
        return PoolFull(f"this node has too little disk for the task: {self}", retry_after=10)


class StaleLogin(Exception):
    """The saved login environment is missing or out of date. The job did not start."""


@dataclass(slots=True)
class ProgramResult:
    """What one of our own programs did."""

    status: int
    stdout: Capture
    message: str


class Sandbox:
    def __init__(self, runtime: Runtime, container: str, cores: int = 0) -> None:
        self._runtime = runtime
        self._container = container
        self._channels: set[Channel] = set()
        self._idle: list[tuple[str | None, Channel]] = []
        self._jobs = asyncio.Semaphore(MAX_JOBS)
        self._may_start = asyncio.Lock()
        self._starting: set[asyncio.Event] = set()
        self._closed = False
        self._bash = _BASH
        self._ended_itself = ""
        self._unfinished = 0
        """Jobs that are running, were never seen to end, or left a process behind."""
        self._last_job_at = math.inf
        self._entered: set[str] = set()
        """If one of these folders is missing, the agent removed it: the request is not wrong."""
        self.exposed = False
        """Whether an agent or a patch has been able to run code here."""
        self.oom_kills = 0
        """How many processes the container has lost for want of memory, as last seen."""
        self.preamble = ""
        """Shell text for the start of each stream, so that all its children see the same cores."""
        if cores:
            self.preamble = f"{program('fit_cores')}\nfit_cores {cores} {random.getrandbits(16)}\n"
        self.login: object = None
        """The `Login` that was last installed for the usual user."""
        self.evicted: ContainerLost | None = None
        """Why the pool has removed the container while it was in use."""
        self.after_a_job: Callable[[], Awaitable[None]] | None = None

    @property
    def busy(self) -> bool:
        return self._unfinished > 0

    def reopened(self) -> Self:
        """The same container, out of the reach of every call that is in flight."""
        self.close(but_live_processes=True)  # The tests may need them.
        new = type(self)(self._runtime, self._container)
        new.exposed, new.preamble = self.exposed, self.preamble
        new.evicted, new.after_a_job = self.evicted, self.after_a_job
        return new

    @property
    def connected(self) -> bool:
        """An open channel proves that the container runs, without asking the engine."""
        return any(not channel.closed for channel in self._channels)

    @property
    def idle_since(self) -> float:
        """When its last job ended. Infinite if it holds no channel that it could do without."""
        return self._last_job_at if self._idle else math.inf

    def rest(self) -> None:
        """Let the processes of its idle channels go. The next job starts a new channel."""
        for _, channel in self._idle[:]:
            self._drop(channel)

    def close(self, *, but_live_processes: bool = False) -> None:
        self._closed = True
        for channel in list(self._channels):
            if not (but_live_processes and channel.is_live):
                self._drop(channel)

    @contextlib.asynccontextmanager
    async def held_still(self) -> AsyncGenerator[None]:
        """No channel starts meanwhile. Docker hangs for good if it pauses one that is starting."""
        async with self._may_start:
            for started in list(self._starting):
                await started.wait()
            yield

    def fault(self, message: str) -> PoolError:
        """The error for a container that runs and does not work. A new one's fault is ours."""
        return Wrecked(message) if self.exposed else EngineUnavailable(message)

    async def check_alive(self) -> None:
        """Raises `Wrecked` if the container ended itself, and `ContainerLost` for any other end."""
        state = None if self.evicted else await self._runtime.inspect(self._container)
        self._raise_if_evicted()
        if state is None:
            raise ContainerLost("the container was removed from outside the pool")
        if state.running:
            return
        if state.out_of_disk:
            self.evicted = OutOfDisk(f"the container reached its disk limit: {state.reason}")
            self._raise_if_evicted()
        # A container in which nothing was running cannot have killed itself.
        active = self._unfinished or state.killed_at < self._last_job_at + _DYING_SECONDS
        if state.ended_inside and self.exposed and active:
            self._ended_itself = state.reason  # The engine soon forgets.
        if self._ended_itself:
            wrecked = WreckedByMemory if state.out_of_memory else Wrecked
            raise wrecked(f"the container was ended from inside: {self._ended_itself}")
        error = OutOfMemory if state.out_of_memory else ContainerLost
        raise error(f"the container is gone: {state.reason}")

    async def check_not_taken_away(self) -> None:
        """Raise `ContainerLost` if something outside has ended the container."""
        with contextlib.suppress(Wrecked):
            await self.check_alive()
        self._raise_if_evicted()

    def copy_folder(self, folder: str) -> AsyncGenerator[bytes]:
        return self._runtime.copy_folder(self._container, folder)

    async def run(self, job: Job, stdout: Sink, stderr: Sink) -> Ending:
        """Run a job at most once. After a retryable error it is certain not to have run."""
        self._raise_if_evicted()
        began = time.monotonic()
        try:
            ending = await self._run(job, stdout, stderr)
        except ContainerLost:
            if not self.evicted:
                raise
            ending = Ending(KILLED)
        if self.after_a_job and (ending.status or time.monotonic() - began > _TOO_SHORT_TO_FILL):
            await self.after_a_job()
        self._raise_if_evicted()
        return ending

    def _raise_if_evicted(self) -> None:
        if self.evicted:
            raise type(self.evicted)(str(self.evicted))

    async def _run(self, job: Job, stdout: Sink, stderr: Sink) -> Ending:
        # Live processes have a bound of their own, and must not keep commands waiting.
        async with contextlib.nullcontext() if job.lifeline else self._jobs:
            for _ in range(3):
                channel = await self._take(job.user)
                if job.cancelled and job.cancelled.is_set():
                    self._put_back(job.user, channel)
                    return Ending(KILLED, oom_kills=self.oom_kills)
                self._unfinished += 1
                try:
                    ending = await self._run_until_cancelled(channel, job, stdout, stderr)
                except Refused as refusal:
                    self._unfinished -= 1
                    self._put_back(job.user, channel)
                    if str(refusal) == "cwd" and job.cwd in self._entered:
                        raise FolderGone(f"the folder {job.cwd} is gone") from None
                    raise _explain(str(refusal), job) from None
                except Broken as broken:
                    self._drop(channel)
                    if channel.running or not broken.status:
                        return await self._settle(channel, broken, job)
                    # The supervisor died with the job unread.
                    if isinstance(job.stdin, AsyncIterator):  # It cannot be read again.
                        break
                except BaseException:
                    self._drop(channel)
                    raise
                else:
                    self._unfinished -= not ending.left_a_job
                    self._last_job_at = time.time()
                    if self.exposed and len(self._entered) < _FOLDERS_KEPT:
                        self._entered.add(job.cwd)
                    self._put_back(job.user, channel)
                    self.oom_kills = max(self.oom_kills, ending.oom_kills)
                    return ending
        await self.check_alive()
        raise self.fault("the container cannot take a command: are its disk or pids full?")

    async def run_program(
        self,
        names: Sequence[str],
        *args: str,
        cwd: str = "/",
        stdin: bytes | AsyncIterable[bytes] | None = None,
        user: str | None = None,
        limit: int = 1 << 20,
        timeout: float | None = None,
    ) -> ProgramResult:
        """Run programs from `shell/`, untouched by whatever the container's profile does.

        With no `timeout` they must make progress, if an agent could have replaced their tools.
        """
        stdout, stderr = Capture(limit), Capture(4000)
        job = Job(program(*names), timeout or PROGRAM_TIMEOUT, cwd, args, stdin=stdin, user=user)
        job.must_progress = self.exposed and not timeout
        ending = await self.run(job, stdout, stderr)
        if ending.timed_out:
            how = "hangs" if job.must_progress else f"took over {job.timeout:g} s"
            raise self.fault(f"the pool's {names[-1]} step {how} in the container")
        if ending.status >= KILLED:
            await self.prove_alive()
            raise self.fault(f"the pool's {names[-1]} step was killed in the container")
        return ProgramResult(ending.status, stdout, stderr.text().strip())

    async def prove_alive(self) -> None:
        """As a container is killed its processes die in no fixed order, and a script can see its
        tests fail. Only a container that still runs a job vouches for such a failure."""
        await self.has_folder("/")

    async def root_user(self) -> str | None:
        """The `user` of a job that must run as root. Where the image's own is, that is none."""
        channel = await self._take(None)
        self._put_back(None, channel)
        return "0" if channel.uid else None

    async def has_folder(self, path: str) -> bool:
        ending = await self.run(Job("[[ -d $1 ]]", 30, args=[path]), Capture(2), Capture(2))
        return ending.status == 0

    async def _run_until_cancelled(
        self, channel: Channel, job: Job, stdout: Sink, stderr: Sink
    ) -> Ending:
        if not (cancelled := job.cancelled):
            return await channel.run(job, stdout, stderr)

        async def kill() -> None:
            await cancelled.wait()
            while True:
                if channel.running:  # Its end cancels this task.
                    with contextlib.suppress(PoolError, Broken):
                        with contextlib.suppress(Wrecked):
                            await self._kill(channel.running, job.user)
                        return channel.expect_the_end()
                await asyncio.sleep(1 if channel.running else 0.02)

        killer = asyncio.create_task(kill())
        try:
            return await channel.run(job, stdout, stderr)
        finally:
            killer.cancel()

    async def _settle(self, channel: Channel, broken: Broken, job: Job) -> Ending:
        """Find out why a channel broke under a job that may have started."""
        try:
            if channel.running and (broken.status or broken.silent):
                # The job killed or stopped its supervisor, unless the whole container went.
                # Nothing would enforce its timeout now, so the rest of it goes too.
                await self._kill(channel.running, job.user)
                return Ending(KILLED, broken.silent, self.oom_kills)
            asked = time.monotonic()
            await self.check_alive()
            engine_is_prompt = time.monotonic() - asked < _PROMPT_SECONDS
            if broken.silent:
                for _, idle in self._idle[:]:  # What stopped one supervisor may have stopped all.
                    self._drop(idle)
                if engine_is_prompt and self.exposed:
                    raise Wrecked(
                        "the container did not take the command: a program such as dd hangs "
                        "there, or the pool's shell was stopped"
                    )
            if broken.silent or broken.status is not None:
                self._put_back(job.user, await self._open(job.user))  # Or the container is broken.
        except ContainerLost:
            raise
        except Broken as again:
            if again.silent or again.status is not None:
                await self.check_alive()
                raise self.fault("the container no longer answers commands") from None
        except PoolError:
            pass
        raise OutcomeUnknown(
            "the connection to the container broke while the command may have been running: "
            "look at its effects before sending it again"
        )

    async def _kill(self, running: tuple[str, str], user: str | None) -> None:
        channel = await self._open(user)
        try:
            job = Job(program("kill_tree") + '\nkill_tree "$@"', 10, args=running)
            await channel.run(job, Capture(2), Capture(2))
        except BaseException:
            self._drop(channel)
            raise
        self._put_back(user, channel)

    async def _take(self, user: str | None) -> Channel:
        for entry in self._idle[:]:
            owner, channel = entry
            if channel.closed:
                self._drop(channel)
            elif owner == user:
                self._idle.remove(entry)
                return channel
        return await self._open(user)

    async def _open(self, user: str | None) -> Channel:
        said, inside = "", False
        # For a moment after a container's death, the engine may still say that it runs.
        for pause in _OPEN_PAUSES:
            await asyncio.sleep(pause)
            if self._closed:
                break
            try:
                channel = await self._start(user)
            except Broken as broken:
                said, inside = broken.said, broken.silent or broken.status is not None
                if _BASH in said:
                    self._bash = "bash"  # The image keeps it elsewhere.
                if broken.status == _LACKS_A_PROGRAM and not self.exposed:
                    raise BadRequest(said) from None
                if user and ("unable to find" in said or "invalid user" in said):
                    raise BadRequest(f"user: the image has no user {user!r}") from None
                await self.check_alive()
                if broken.silent:
                    break
            except Trapped as trap:
                raise self.fault(str(trap)) from None
            except ContainerLost:
                await self.check_alive()  # It knows why.
            else:
                self._channels.add(channel)
                self.oom_kills = max(self.oom_kills, channel.oom_kills_at_start)
                if not self._closed:
                    return channel
                self._drop(channel)
        if self._closed:
            raise ContainerLost("the container was released")
        error = self.fault if inside else EngineUnavailable
        raise error(f"cannot start bash in the container: {said or 'no answer'}")

    async def _start(self, user: str | None) -> Channel:
        async with self._may_start:
            self._starting.add(started := asyncio.Event())
        try:
            return await Channel.open(
                self._runtime, self._container, user, self._bash, self.preamble
            )
        finally:
            self._starting.remove(started)
            started.set()

    def _put_back(self, user: str | None, channel: Channel) -> None:
        self._idle.append((user, channel))
        if self._closed or len(self._idle) > _IDLE_CHANNELS:
            self._drop(self._idle[0][1])

    def _drop(self, channel: Channel) -> None:
        channel.close()
        self._channels.discard(channel)
        self._idle = [entry for entry in self._idle if entry[1] is not channel]


def _explain(refusal: str, job: Job) -> Exception:
    if refusal == "login":
        return StaleLogin()
    if refusal == "cwd":
        return BadRequest(f"cwd: {job.cwd} is not a folder that can be entered in the container")
    return BadRequest(f"env: bash does not let one of {', '.join(job.env)} be set")
