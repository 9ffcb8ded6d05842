"""Bytes to and from a container, streamed, and safe to start again after a lost reply."""

import asyncio
import io
import os
import stat
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

import aiohttp

from pool_client import _archives
from pool_client._transport import Call, Transport, encoded, new_key
from pool_protocol.errors import TooLarge

Query = dict[str, str]

_SLOWEST_UPLOAD = 100_000
"""Bytes a second."""
_PIECE = 2**20


def query(
    lease_id: str, path: str | os.PathLike[str], user: str | int | None, mode: int | None = None
) -> Query:
    asked = {"lease_id": lease_id, "path": os.fspath(path)}
    if user is not None:
        asked["user"] = str(user)
    if mode is not None:
        if not (isinstance(mode, int) and 0 <= mode <= 0o7777):
            raise ValueError(f"mode must be a number such as 0o644, not {mode!r}")
        asked["mode"] = f"{mode:o}"
    return asked


def as_bytes(content: bytes | str) -> bytes:
    if isinstance(content, bytes):
        return content
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def with_input(transport: Transport, call: Call, stdin: bytes) -> Call:
    """The same command, with its request on the body's first line and raw bytes after it."""
    assert call.body
    body = b"%s\n%s" % (encoded(call.body), stdin)
    return Call(
        "PUT",
        call.path,
        params={"lease_id": call.body["lease_id"]},
        deadline=transport.deadline(call) + len(body) / _SLOWEST_UPLOAD,
        source=lambda: io.BytesIO(body),
    )


async def put(
    transport: Transport, params: Query, content: bytes | Path, route: str = "/files"
) -> None:
    call = Call("PUT", route, params=params)
    if isinstance(content, Path):
        found = await asyncio.to_thread(content.stat)
        if not stat.S_ISREG(found.st_mode):
            raise ValueError(f"{content} is not a regular file")
        size, call.source = found.st_size, lambda: content.open("rb")
    else:
        size, call.source = len(content), lambda: io.BytesIO(content)
    call.deadline = transport.slack + size / _SLOWEST_UPLOAD
    await transport.ask_json(call)


async def put_folder(transport: Transport, params: Query, source: Path) -> None:
    # Packed first, so that every try under the call's key sends the same bytes.
    with tempfile.NamedTemporaryFile(prefix="swe-pool-") as archive:
        await asyncio.to_thread(_archives.pack, source, Path(archive.name))
        await put(transport, params, Path(archive.name), "/folders")


async def read(transport: Transport, params: Query, max_size: int | None) -> bytes:
    async def gather(body: aiohttp.StreamReader) -> bytes:
        return b"".join([piece async for piece in _pieces(body, params, max_size)])

    return await transport.send(Call("GET", "/files", params=params, sink=gather))


async def download(transport: Transport, params: Query, target: Path, max_size: int | None) -> None:
    """The target is replaced only by a whole file."""
    partial = target.with_name(f".swe-pool-{new_key()}.part")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(target)) from None
    try:
        with file:
            await _save(transport, "/files", params, file, max_size)
        await asyncio.to_thread(partial.replace, target)
    finally:
        partial.unlink(missing_ok=True)


async def download_folder(
    transport: Transport, params: Query, target: Path, max_size: int | None
) -> None:
    """The target is touched only once the whole archive is here."""
    with tempfile.TemporaryFile() as archive:
        await _save(transport, "/folders", params, archive, max_size)
        await asyncio.to_thread(_archives.unpack, archive, target)


async def _save(
    transport: Transport, route: str, params: Query, file: IO[bytes], max_size: int | None
) -> None:
    async def save(body: aiohttp.StreamReader) -> bytes:
        await asyncio.to_thread(file.seek, 0)
        await asyncio.to_thread(file.truncate)
        async for piece in _pieces(body, params, max_size):
            await asyncio.to_thread(file.write, piece)
        return b""

    await transport.send(Call("GET", route, params=params, sink=save))


async def _pieces(
    body: aiohttp.StreamReader, params: Query, max_size: int | None
) -> AsyncIterator[bytes]:
    size = 0
    async for piece in body.iter_chunked(_PIECE):
        size += len(piece)
        if max_size is not None and size > max_size:
            raise TooLarge(f"{params['path']} is larger than {max_size} bytes (max_size)")
        yield piece
