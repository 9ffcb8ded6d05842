"""`/files`: raw bytes in and out of a lease, streamed."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator
from typing import IO

from aiohttp import hdrs, web

from pool_protocol import wire
from pool_protocol.operations import READ_FILE, WRITE_FILE
from pool_server.api.binder import NODE, at_most_once, handles, idempotency_key
from pool_server.api.bodies import body_pieces, json_response
from pool_server.api.middleware import REPLY_BEGUN
from pool_server.pool.store import StateUnavailable

_PIECE = 1 << 20


class _Upload(wire.FileRequest):
    sha256: str


class _Download:
    """A `Sink` that sends its headers with the first bytes, so that an error can come before."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self.response = web.StreamResponse(
            headers={
                hdrs.CONTENT_TYPE: "application/octet-stream",
                "X-Content-Type-Options": "nosniff",
            }
        )

    async def write(self, data: bytes) -> None:
        if not self.response.prepared:
            self._request[REPLY_BEGUN] = True
            await self.response.prepare(self._request)
        await self.response.write(data)


@handles(READ_FILE)
async def read_file(request: web.Request, asked: wire.FileRequest) -> web.StreamResponse:
    download = _Download(request)
    await request.app[NODE].processes.read_file(asked, download)
    return download.response


@handles(WRITE_FILE)
async def write_file(request: web.Request, asked: wire.FileRequest) -> web.StreamResponse:
    processes = request.app[NODE].processes
    if not idempotency_key(request):
        await processes.write_file(asked, body_pieces(request))
        return json_response(wire.Reply())
    # Under a key the write must outlive its connection, so the body is taken in whole first.
    # Whichever of this handler and the write ends last lets go of the file, which closes it.
    spool, sha256 = await _spool(request)

    async def work() -> wire.Reply:
        await processes.write_file(asked, _pieces(spool.file))
        return wire.Reply()

    return await at_most_once(
        request, WRITE_FILE.repeat, _Upload(**vars(asked), sha256=sha256), work
    )


class _Spool:
    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(_PIECE)  # noqa: SIM115

    def __del__(self) -> None:
        self.file.close()


async def _spool(request: web.Request) -> tuple[_Spool, str]:
    spool, digest = _Spool(), hashlib.sha256()

    def keep(piece: bytes) -> None:
        digest.update(piece)
        spool.file.write(piece)

    async for piece in body_pieces(request):
        try:
            await asyncio.to_thread(keep, piece)
        except OSError as error:
            raise StateUnavailable(
                f"cannot hold the upload in a temporary file: {error}"
            ) from error
    return spool, digest.hexdigest()


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    await asyncio.to_thread(file.seek, 0)
    while piece := await asyncio.to_thread(file.read, _PIECE):
        yield piece
