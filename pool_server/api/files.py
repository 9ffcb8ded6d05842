"""Raw bytes in and out of a lease, streamed: files, folders and a command's stdin."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Self

from aiohttp import hdrs, web
from pydantic import BaseModel

from pool_protocol import operations as op
from pool_protocol import wire
from pool_protocol.errors import BadRequest
from pool_server.api.binder import NODE, answer_once, handles, idempotency_key
from pool_server.api.bodies import body_pieces, encode, json_response, parse
from pool_server.api.intake import UPLOADS, progress
from pool_server.api.middleware import REPLY_BEGUN
from pool_server.pool.calls import Encoded
from pool_server.pool.store import StateUnavailable

_PIECE = 1 << 20


class _Command(wire.ExecRequest):
    lease_id: str = ""
    """The query's counts."""


class _Download:
    """A `Sink` that sends its headers with the first bytes, so that an error can come before."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self.response = web.StreamResponse(
            headers={hdrs.CONTENT_TYPE: op.BYTES, "X-Content-Type-Options": "nosniff"}
        )

    async def write(self, data: bytes) -> None:
        if not self.response.prepared:
            self._request[REPLY_BEGUN] = True
            await self.response.prepare(self._request)
        async with progress(self._request):
            await self.response.write(data)


class _Spool:
    """A whole body, to read any number of times. Its last holder closes the file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_PIECE)  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._start = 0

    def __del__(self) -> None:
        self._file.close()

    @classmethod
    async def of(cls, request: web.Request) -> Self:
        spool, pieces = cls(), body_pieces(request, UPLOADS)
        async with request.config_dict[UPLOADS].room_for(request):
            async for piece in pieces:
                try:
                    await asyncio.to_thread(spool._keep, piece)
                except OSError as error:
                    raise StateUnavailable(
                        f"cannot hold the upload in a temporary file: {error}"
                    ) from error
        return spool

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def take_first_line(self, limit: int) -> bytes:
        self._file.seek(0)
        line = self._file.readline(limit)
        self._start = len(line)
        return line

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await asyncio.to_thread(self._file.seek, self._start)
        while piece := await asyncio.to_thread(self._file.read, _PIECE):
            yield piece

    def _keep(self, piece: bytes) -> None:
        self._digest.update(piece)
        self._file.write(piece)


@handles(op.READ_FILE)
async def read_file(request: web.Request, asked: wire.FileRequest) -> web.StreamResponse:
    await request.app[NODE].processes.read_file(asked, download := _Download(request))
    return download.response


@handles(op.READ_FOLDER)
async def read_folder(request: web.Request, asked: wire.FileRequest) -> web.StreamResponse:
    await request.app[NODE].processes.read_folder(asked, download := _Download(request))
    return download.response


@handles(op.WRITE_FILE)
async def write_file(request: web.Request, asked: wire.WriteFileRequest) -> web.StreamResponse:
    processes = request.app[NODE].processes
    return await _upload(request, asked, lambda body: processes.write_file(asked, body))


@handles(op.WRITE_FOLDER)
async def write_folder(request: web.Request, asked: wire.FileRequest) -> web.StreamResponse:
    processes = request.app[NODE].processes
    return await _upload(request, asked, lambda body: processes.write_folder(asked, body))


@handles(op.EXEC_WITH_INPUT)
async def execute(request: web.Request, asked: wire.LeaseRequest) -> web.StreamResponse:
    spool = await _Spool.of(request)
    line = await asyncio.to_thread(spool.take_first_line, request.client_max_size)
    command = parse(_Command, line).model_copy(update={"lease_id": asked.lease_id})
    if command.stdin is not None:
        raise BadRequest("stdin: leave it out, since the rest of the body is the command's input")
    processes, key = request.app[NODE].processes, idempotency_key(request)
    return await _once(request, asked, spool, lambda: processes.execute(command, spool, key))


async def _upload(
    request: web.Request,
    asked: BaseModel,
    write: Callable[[AsyncIterable[bytes]], Awaitable[wire.Reply]],
) -> web.StreamResponse:
    if not idempotency_key(request):
        return json_response(await write(body_pieces(request, UPLOADS)))
    # Under a key the write must outlive its connection, so the body is taken in whole first.
    spool = await _Spool.of(request)
    return await _once(request, asked, spool, lambda: write(spool))


async def _once(
    request: web.Request, asked: BaseModel, body: _Spool, work: Callable[[], Awaitable[wire.Reply]]
) -> web.StreamResponse:
    async def encoded() -> Encoded:
        return await encode(await work())

    fields = asked.model_dump_json(exclude_defaults=True).removesuffix("}")
    identity = f'{request.path}{fields},"sha256":"{body.sha256}"}}'
    return await answer_once(request, op.Repeat.EFFECT, identity, encoded)
