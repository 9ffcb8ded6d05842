"""E2B's process service, on the client's processes. A process goes by its pid in the container."""

import asyncio
import base64
import contextlib
from typing import Any, Literal

from pydantic import Base64Bytes

from pool_client import Process, ProcessNotFound
from pool_protocol.errors import BadRequest
from pool_protocol.fields import MAX_SECONDS
from pool_server.api.e2b.calls import Call, Message, Refusal, Send

_LOGIN = ["/bin/bash", "-l", "-c"]
_KEEPALIVE_SECONDS = 30


class _Size(Message):
    cols: int = 80
    rows: int = 24


class _Terminal(Message):
    size: _Size = _Size()


class _Program(Message):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str | None = None


class _Start(Message):
    process: _Program
    pty: _Terminal | None = None
    tag: str = ""
    stdin: bool = True


class _Selector(Message):
    pid: int | None = None
    tag: str | None = None


class _Selected(Message):
    process: _Selector


class _Bytes(Message):
    stdin: Base64Bytes = b""
    pty: Base64Bytes = b""


class _Data(Message):
    input: _Bytes


class _Input(_Selected, _Data):
    pass


class _InputEvent(Message):
    start: _Selected | None = None
    data: _Data | None = None


class _Signal(_Selected):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


class _Update(_Selected):
    pty: _Terminal


async def start(call: Call, send: Send) -> None:
    asked = await call.message(_Start)
    program, size = asked.process, (asked.pty or _Terminal()).size
    argv = [program.cmd, *program.args]
    process = await call.box.start(
        argv[-1] if argv[:-1] == _LOGIN else argv,  # The pool has the login profile ready.
        tty=asked.pty is not None,
        columns=size.cols,
        rows=size.rows,
        stdin=asked.stdin or asked.pty is not None,
        cwd=program.cwd or None,
        env=program.envs or None,
        user=call.user,
        timeout=_deadline(call),
        tag=asked.tag,
    )
    await _follow(process, 0, send)


async def connect(call: Call, send: Send) -> None:
    """As at E2B, earlier output is not sent again."""
    process = await _running(call, await call.message(_Selected))
    await _follow(process, process.info.output_end, send)


async def list_all(call: Call) -> dict[str, Any]:
    listed = []
    for info in (each.info for each in await call.box.processes() if each.info.running):
        cmd, *args = [*_LOGIN, info.command] if isinstance(info.command, str) else info.command
        config = {"cmd": cmd, "args": args, "cwd": info.cwd}
        listed.append({"pid": info.pid, "config": config, "tag": info.tag or None})
    return {"processes": listed}


async def send_input(call: Call) -> dict[str, Any]:
    asked = await call.message(_Input)
    await (await _running(call, asked)).write(asked.input.stdin or asked.input.pty)
    return {}


async def stream_input(call: Call, send: Send) -> None:
    process = None
    async for event in call.messages(_InputEvent):
        if event.start:
            process = await _running(call, event.start)
        elif event.data:
            if process is None:
                raise BadRequest("the stream must first name its process")
            await process.write(event.data.input.stdin or event.data.input.pty)
    await send({})


async def close_stdin(call: Call) -> dict[str, Any]:
    await (await _running(call, await call.message(_Selected))).close_stdin()
    return {}


async def send_signal(call: Call) -> dict[str, Any]:
    asked = await call.message(_Signal)
    process = await _running(call, asked)
    await (process.kill() if asked.signal in ("SIGNAL_SIGKILL", 9) else process.signal("TERM"))
    return {}


async def update(call: Call) -> dict[str, Any]:
    asked = await call.message(_Update)
    await (await _running(call, asked)).resize(asked.pty.size.cols, asked.pty.size.rows)
    return {}


def _deadline(call: Call) -> float | None:
    header = call.http.headers.get("Connect-Timeout-Ms", "0")
    if not (header.isascii() and header.isdigit() and len(header) <= 10):
        raise BadRequest("Connect-Timeout-Ms: must be a number of milliseconds")
    return min(int(header) / 1000, MAX_SECONDS) or None


async def _running(call: Call, asked: _Selected) -> Process:
    pid, tag = asked.process.pid, asked.process.tag
    for process in await call.box.processes():
        if process.info.running and (process.info.tag == tag if tag else process.pid == pid):
            return process
    raise ProcessNotFound(f"the sandbox runs no process {tag or pid} that the SDK started")


async def _follow(process: Process, offset: int, send: Send) -> None:
    await send({"event": {"start": {"pid": process.pid}}})
    pings = asyncio.create_task(_keep_alive(send))
    try:
        async for chunk in process.chunks(offset=offset):
            stream = "pty" if process.info.tty else chunk.stream
            await send({"event": {"data": {stream: base64.b64encode(chunk.data).decode()}}})
    finally:
        pings.cancel()
    if process.info.timed_out:
        raise Refusal("deadline_exceeded", "the command was killed at its timeout")
    code = process.info.returncode
    status = f"exit status {code}"
    ending = {"exitCode": code, "exited": True, "status": status, "error": status if code else None}
    await send({"event": {"end": ending}})


async def _keep_alive(send: Send) -> None:
    """So that no proxy on the way takes a quiet command for a dead connection."""
    with contextlib.suppress(ConnectionError):
        while True:
            await asyncio.sleep(_KEEPALIVE_SECONDS)
            await send({"event": {"keepalive": {}}})
