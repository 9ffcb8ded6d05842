"""E2B's file routes and its filesystem service."""

import asyncio
import posixpath
import tempfile
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from aiohttp import BodyPartReader, web
from pydantic import Field

from pool_protocol.errors import BadRequest, FileNotFound, TooLarge
from pool_server.api.bodies import body_pieces
from pool_server.api.e2b.calls import Call, Message, Refusal
from pool_server.api.intake import UPLOADS, progress

_PROGRAM = files(__package__).joinpath("folders.sh").read_text()
_MISSING, _EXISTS, _FIELDS = 44, 45, 10
_TYPES = {"f": "FILE_TYPE_FILE", "d": "FILE_TYPE_DIRECTORY"}


class _Path(Message):
    path: str
    depth: int = Field(1, ge=0, le=1000)


class _Move(Message):
    source: str
    destination: str


async def download(call: Call) -> web.Response:
    """Through a temporary file, so that it takes little memory and arrives whole or not at all."""
    path = await _absolute(call, call.http.query.get("path", ""))
    with tempfile.TemporaryDirectory(prefix="swe-pool-e2b-") as folder:
        copy = Path(folder, "file")
        await call.box.download(path, copy, user=call.user, max_size=call.http.app[UPLOADS].largest)
        content = await asyncio.to_thread(copy.open, "rb")
    return web.Response(body=content, content_type="application/octet-stream")


async def upload(call: Call) -> web.Response:
    http, path = call.http, call.http.query.get("path", "")
    try:
        if http.content_type != "multipart/form-data":
            return web.json_response([await _write(call, path, body_pieces(http, UPLOADS))])
        written = [
            await _write(call, path or _file_name(part), _content(http, part))
            async for part in await http.multipart()
            if isinstance(part, BodyPartReader) and part.name == "file"
        ]
    except (ValueError, web.RequestPayloadError):
        raise BadRequest("the body is cut short or wrongly encoded") from None
    return web.json_response(written)


async def stat(call: Call) -> dict[str, Any]:
    return {"entry": (await _entries(call, "stat", (await call.message(_Path)).path))[0]}


async def make_dir(call: Call) -> dict[str, Any]:
    return {"entry": (await _entries(call, "make", (await call.message(_Path)).path))[0]}


async def list_dir(call: Call) -> dict[str, Any]:
    asked = await call.message(_Path)
    return {"entries": await _entries(call, "list", asked.path or ".", str(asked.depth or 1))}


async def move(call: Call) -> dict[str, Any]:
    asked = await call.message(_Move)
    destination = await _absolute(call, asked.destination)
    return {"entry": (await _entries(call, "move", asked.source, destination))[0]}


async def remove(call: Call) -> dict[str, Any]:
    await _entries(call, "remove", (await call.message(_Path)).path)
    return {}


async def _write(call: Call, path: str, content: AsyncIterator[bytes]) -> dict[str, str]:
    """The client may have to send it twice, so it is taken in whole first."""
    path, uploads = await _absolute(call, path), call.http.app[UPLOADS]
    with tempfile.NamedTemporaryFile(prefix="swe-pool-e2b-") as copy:
        async with uploads.room_for(call.http):  # Given back first: the upload needs room too.
            async for piece in content:
                uploads.require_fit(copy.tell() + len(piece))
                await asyncio.to_thread(copy.write, piece)
        await asyncio.to_thread(copy.flush)
        await call.box.upload(copy.name, path, user=call.user)
    return {"name": posixpath.basename(path), "type": "file", "path": path}


async def _content(http: web.Request, part: BodyPartReader) -> AsyncIterator[bytes]:
    while not part.at_eof():
        async with progress(http):
            piece = await part.read_chunk(1 << 16)
        yield piece


def _file_name(part: BodyPartReader) -> str:
    """aiohttp's own reading drops the `/` that an absolute path begins with."""
    quoted = part.headers.get("Content-Disposition", "").partition('filename="')[2]
    return quoted.removesuffix('"').replace("%22", '"').replace("\\\\", "\\")


async def _absolute(call: Call, path: str) -> str:
    """A relative path starts where commands do."""
    if not path:
        raise BadRequest("path: name a file")
    if path == "~" or path.startswith("~/"):
        path = (await call.box.exec("printf %s ~", cwd="/", user=call.user)).output + path[1:]
    elif not path.startswith("/"):
        path = posixpath.join((await call.box.terms()).cwd, path)
    return posixpath.normpath(path)


async def _entries(call: Call, action: str, path: str, *rest: str) -> list[dict[str, Any]]:
    path = await _absolute(call, path)
    argv = ["bash", "--norc", "-c", _PROGRAM, "folders", action, path, *rest]
    done = await call.box.exec(argv, cwd="/", user=call.user, streams="separate")
    if done.returncode == _MISSING:
        raise FileNotFound(f"{path} does not exist")
    if done.returncode == _EXISTS:
        raise Refusal("already_exists", f"{path} exists already")
    if done.returncode:
        raise BadRequest(f"cannot {action} {path}: {(done.stderr or '').strip()[-500:]}")
    if done.truncated:
        raise TooLarge(f"the list of {path} is past this pool's --max-output: lower the depth")
    return await asyncio.to_thread(_read_entries, done.stdout or "")


def _read_entries(printed: str) -> list[dict[str, Any]]:
    fields = printed.split("\0")[:-1]
    rows = [fields[at : at + _FIELDS] for at in range(0, len(fields), _FIELDS)]
    return [_entry(row) for row in sorted(rows, key=lambda row: row[0].split("/"))]


def _entry(row: list[str]) -> dict[str, Any]:
    path, kind, final_kind, link, size, mode, permissions, owner, group, modified = row
    folder, name = posixpath.split(path)
    return {
        "name": name,
        "path": path,
        "type": _TYPES.get(final_kind, "FILE_TYPE_SYMLINK" if link else "FILE_TYPE_FILE"),
        "isSymlink": kind == "l",
        "symlinkTarget": posixpath.normpath(posixpath.join(folder, link)) if link else None,
        "size": size,
        "mode": int(mode, 8) & 0o777,
        "permissions": permissions,
        "owner": owner,
        "group": group,
        "modifiedTime": datetime.fromtimestamp(int(modified), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
