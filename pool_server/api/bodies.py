"""Requests and replies as bytes, in bounded memory."""

import asyncio
import io
import json
import math
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import TypeVar

from aiohttp import hdrs, web
from pydantic import BaseModel, ValidationError

from pool_protocol.errors import BadRequest, PoolError
from pool_protocol.fields import complaints
from pool_protocol.operations import JSON
from pool_server.api.intake import BODIES, Intake, progress
from pool_server.pool.calls import Encoded

M = TypeVar("M", bound=BaseModel)
_LARGE = 1 << 20
_PIECE = 1 << 17


def body_pieces(request: web.Request, kind: web.AppKey[Intake] = BODIES) -> AsyncIterator[bytes]:
    """The body as it comes. One past the limit is refused here, before any work begins."""
    intake = request.config_dict[kind]
    intake.require_fit(request.content_length or 0)
    return _counted_pieces(request, intake)


async def _counted_pieces(request: web.Request, intake: Intake) -> AsyncIterator[bytes]:
    size = 0
    try:
        while piece := request.content.read_nowait() or await _next_piece(request):
            intake.require_fit(size := size + len(piece))
            yield piece
    except (web.RequestPayloadError, ConnectionError) as error:
        raise BadRequest("the body is cut short or wrongly encoded") from error


async def _next_piece(request: web.Request) -> bytes:
    if request.content.at_eof():
        return b""
    async with progress(request):
        return await request.content.readany()


async def read_body(request: web.Request) -> bytes:
    pieces = body_pieces(request)
    async with request.config_dict[BODIES].room_for(request):
        return b"".join([piece async for piece in pieces])


def parse(model: type[M], source: bytes | dict[str, str]) -> M:
    """From a JSON body, or from a query's fields."""
    try:
        if isinstance(source, bytes):
            return model.model_validate_json(source)
        return model.model_validate(source, strict=False)
    except ValidationError as invalid:
        raise BadRequest(complaints(invalid)) from None


async def encode(reply: BaseModel) -> Encoded:
    if sum(len(value) for value in vars(reply).values() if isinstance(value, str)) < _LARGE:
        return Encoded(200, reply.__pydantic_serializer__.to_json(reply, exclude_none=True))
    # JSON takes six bytes for a control character, so a large reply is never held unpacked.
    return Encoded(200, await asyncio.to_thread(_pack, reply), packed=True)


def encode_error(error: PoolError) -> Encoded:
    return Encoded(error.status, json.dumps(error.to_wire()).encode())


def json_response(reply: BaseModel) -> web.Response:
    return web.Response(body=reply.model_dump_json(exclude_none=True).encode(), content_type=JSON)


def error_response(error: PoolError) -> web.Response:
    response = web.Response(status=error.status, body=encode_error(error).body, content_type=JSON)
    if error.status == 503:
        response.headers[hdrs.RETRY_AFTER] = str(math.ceil(error.retry_after or 1))
    elif error.status == 401:
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
    return response


async def send(request: web.Request, answer: Encoded) -> web.StreamResponse:
    if not answer.packed:
        return web.Response(status=answer.status, body=answer.body, content_type=JSON)
    response = web.StreamResponse(status=answer.status, headers={hdrs.CONTENT_TYPE: JSON})
    await response.prepare(request)
    unpacker = zlib.decompressobj()
    for start in range(0, len(answer.body), _PIECE):
        packed = answer.body[start : start + _PIECE]
        while packed:
            await response.write(unpacker.decompress(packed, 4 * _PIECE))
            await asyncio.sleep(0)
            packed = unpacker.unconsumed_tail
    await response.write_eof(unpacker.flush())
    return response


def _pack(reply: BaseModel) -> bytes:
    packer, packed = zlib.compressobj(1), io.BytesIO()  # Its value is handed over, not copied.
    packed.writelines(packer.compress(text.encode()) for text in _json(reply))
    packed.write(packer.flush())
    return packed.getvalue()


def _json(reply: BaseModel) -> Iterator[str]:
    texts = {name: value for name, value in vars(reply).items() if isinstance(value, str)}
    yield reply.model_dump_json(exclude=set(texts), exclude_none=True).removesuffix("}")
    for name, text in texts.items():
        yield f',"{name}":"'
        for start in range(0, len(text), _PIECE):
            yield json.dumps(text[start : start + _PIECE], ensure_ascii=False)[1:-1]
        yield '"'
    yield "}"
