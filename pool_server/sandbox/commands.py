"""What a lease's holder does in its container: commands and scripts."""

import asyncio
import time
from collections.abc import AsyncIterable, Mapping
from dataclasses import replace
from shlex import join

from pool_protocol.errors import EngineUnavailable
from pool_protocol.wire import ExecRequest, ExecResult
from pool_server.sandbox.channel import Ending
from pool_server.sandbox.jobs import Job, needs_a_new_bash
from pool_server.sandbox.login import (
    AGENTS_PROFILE_SECONDS,
    Login,
    bare_login,
    capture_login,
    install_login,
)
from pool_server.sandbox.output import Capture, Sink, share_limit
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import (
    FolderGone,
    OutOfDisk,
    Sandbox,
    StaleLogin,
    Wrecked,
    WreckedByMemory,
)
from pool_server.sandbox.sessions import in_shell

CANNOT_RUN = 126
ARGV_COMMAND = 'exec -- "$@"'


async def execute(
    sandbox: Sandbox,
    request: ExecRequest,
    cwd: str,
    env: Mapping[str, str],
    limit: int,
    stdin: AsyncIterable[bytes] | None = None,
    cancelled: asyncio.Event | None = None,
) -> ExecResult:
    """Run text as a new `bash -lc` would, or a list as it is. `stdin` may be read again."""
    command = request.command
    if request.shell:
        command = in_shell(request.shell, command if isinstance(command, str) else join(command))
    job = Job(
        command if isinstance(command, str) else ARGV_COMMAND,
        request.timeout,
        cwd,
        () if isinstance(command, str) else command,
        env=env,
        stdin=request.stdin.encode() if request.stdin else stdin,
        user=request.user,
        login=isinstance(command, str),
        new_bash=isinstance(request.command, str) and needs_a_new_bash(request.command),
        merge=request.streams == "merged",
        cancelled=cancelled,
    )
    stdout, stderr = Capture(limit), Capture(limit)
    began, oom_kills = time.monotonic(), sandbox.oom_kills
    try:
        try:
            ending = await run_logged_in(sandbox, job, stdout, stderr)
        except FolderGone:
            if not request.shell:  # A shell goes on to a folder of its own.
                raise
            ending = await run_logged_in(sandbox, replace(job, cwd="/"), stdout, stderr)
    except WreckedByMemory:
        raise
    except Wrecked as wreck:
        # Trainers drop an episode that ends in an error, and this one must go on to its verdict.
        await stderr.write(f"[swe-pool: {wreck}]\n".encode())
        ending = Ending(CANNOT_RUN)
    out, err = share_limit(stdout, stderr, limit)
    separate = request.streams == "separate"
    # Validation would keep a second copy of the output.
    return ExecResult.model_construct(
        returncode=-1 if ending.timed_out else ending.status,
        output=out + err,
        stdout=out if separate else None,
        stderr=err if separate else None,
        timed_out=ending.timed_out,
        truncated=stdout.size + stderr.size > limit,
        oom_killed=ending.oom_kills > oom_kills,
        out_of_disk=isinstance(sandbox.evicted, OutOfDisk),
        duration=round(time.monotonic() - began, 6),
    )


async def run_logged_in(sandbox: Sandbox, job: Job, stdout: Sink, stderr: Sink) -> Ending:
    for _ in range(2):
        try:
            return await sandbox.run(job, stdout, stderr)
        except StaleLogin:
            limit = min(max(job.timeout, 10), AGENTS_PROFILE_SECONDS)
            login = await capture_login(sandbox, job.user, limit)
            login = login or await bare_login(sandbox, job.user)
            try:
                await install_login(sandbox, login, job.user)
            except EngineUnavailable:
                break
    # The profile changes itself, or /dev/shm is full. Carry the environment in the request.
    assert login is not None
    command = (
        f'builtin eval "$1" 2>/dev/null; builtin shift; export "$@" PWD; set --; {job.command}'
    )
    args = (login.script, *(f"{name}={value}" for name, value in job.env.items()))
    return await sandbox.run(replace(job, command=command, args=args, login=False), stdout, stderr)


async def run_script(
    sandbox: Sandbox,
    script: str,
    log: Sink,
    *,
    cwd: str,
    env: Mapping[str, str],
    timeout: float,
    login: Login | None,
    user: str | None = None,
) -> Ending:
    """Run a script with both its streams in order, whatever the profile is now."""
    # From a file, so that a command in it that reads stdin cannot swallow the rest.
    saved = await sandbox.run_program(["save_script"], stdin=script.encode(), user=user)
    if saved.status != 0:
        raise sandbox.fault(f"cannot write the script in the container: {saved.message}")
    variables = (f"{name}={value}" for name, value in env.items())
    args = (login.script if login else "", saved.stdout.text(), *variables)
    job = Job(program("run_script"), timeout, cwd, args, user=user, merge=True, warning=2)
    sandbox.exposed = True
    return await sandbox.run(job, log, log)
