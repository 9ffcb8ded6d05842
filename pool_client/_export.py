"""A run's episodes, streamed into a file. A broken stream goes on after its last whole line."""

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import aiohttp

from pool_client._transport import Call, Transport, new_key
from pool_protocol.operations import EXPORT


async def export(
    transport: Transport, target: str | os.PathLike[str] | BinaryIO, query: Mapping[str, Any]
) -> int:
    if not isinstance(target, str | os.PathLike):
        return await _stream(transport, target, query)
    path = Path(target)
    partial = path.with_name(f".swe-pool-{new_key()}.part")
    try:
        with partial.open("wb") as file:
            count = await _stream(transport, file, query)
        await asyncio.to_thread(partial.replace, path)
    finally:
        partial.unlink(missing_ok=True)
    return count


async def _stream(transport: Transport, file: BinaryIO, query: Mapping[str, Any]) -> int:
    count = 0
    params = {
        name: value if isinstance(value, str) else json.dumps(value, default=dict)
        for name, value in query.items()
        if value is not None
    }

    async def save(body: aiohttp.StreamReader) -> bytes:
        nonlocal count
        pending = bytearray()
        async for piece in body.iter_any():
            pending += piece
            if b"\n" in piece:
                lines, _, pending = pending.rpartition(b"\n")
                await asyncio.to_thread(file.write, lines + b"\n")
                count += lines.count(b"\n") + 1
                params["before"] = repr(json.loads(lines.rpartition(b"\n")[2])["granted_at"])
        return b""

    await transport.send(Call("GET", EXPORT.path, params=params, sink=save))
    return count
