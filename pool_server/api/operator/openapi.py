"""The OpenAPI document, made from the table of operations."""

import asyncio
import functools
import json
from http import HTTPStatus
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from pool_protocol.errors import ERRORS_BY_CODE
from pool_protocol.operations import (
    BYTES,
    JSON,
    OPERATIONS,
    TEXT,
    Level,
    Operation,
    Repeat,
    Routing,
)
from pool_server.api.access import needs
from pool_server.api.binder import VERSION

routes = web.RouteTableDef()
_DESCRIBED = [each for each in OPERATIONS.values() if each.routing is not Routing.NOWHERE]


class Error(BaseModel):
    ok: Literal[False]
    error: str
    code: str
    retryable: bool


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # It would only repeat the field's name.


@routes.get("/openapi.json")
@needs(Level.PUBLIC)
async def serve(request: web.Request) -> web.Response:
    return web.Response(body=await asyncio.to_thread(_encoded), content_type=JSON)


@functools.cache
def _encoded() -> bytes:
    return json.dumps(document(), indent=1).encode()


def document() -> dict[str, Any]:
    mode: JsonSchemaMode = "validation"
    posted = (each.request for each in _DESCRIBED if each.method == "POST")
    models: dict[Any, None] = dict.fromkeys([Error, *posted, *(each.reply for each in _DESCRIBED)])
    _, schemas = models_json_schema(
        [(model, mode) for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    paths: dict[str, dict[str, Any]] = {}
    for operation in _DESCRIBED:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "swe-pool",
            "version": VERSION,
            "description": "Leases containers to rollout workers, and grades their patches.",
        },
        "servers": [{"url": "."}],  # Beside this document, which holds behind a path prefix too.
        "paths": paths,
        "components": {
            "schemas": schemas["$defs"],
            "responses": {str(status): _error(status) for status in _error_statuses()},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation[Any, Any]) -> dict[str, Any]:
    parameters = [] if operation.method == "POST" else _parameters(operation)
    if operation.repeat is not Repeat.SAFE:
        parameters.append(
            {
                "name": "Idempotency-Key",
                "in": "header",
                "description": "A call happens at most once under its key.",
                "schema": {"type": "string", "maxLength": 256},
            }
        )
    errors = {str(each): {"$ref": f"#/components/responses/{each}"} for each in _error_statuses()}
    described: dict[str, Any] = {
        "operationId": operation.name,
        "summary": operation.summary,
        "tags": ["leasing" if operation.level is Level.FULL else "read-only"],
        "parameters": parameters,
        # A pool with no token, or with --allow-from, asks for none.
        "security": [] if operation.level is Level.PUBLIC else [{"token": []}, {}],
        "responses": {
            "200": {"description": "OK", "content": _content(operation.gives, operation.reply)},
            **errors,
        },
    }
    if operation.method != "GET":
        content = _content(operation.takes, operation.request)
        described["requestBody"] = {"required": operation.takes == JSON, "content": content}
    return described


def _parameters(operation: Operation[Any, Any]) -> list[dict[str, Any]]:
    text = json.dumps(operation.request.model_json_schema(schema_generator=_Schemas))
    schema = json.loads(text.replace("#/$defs/", "#/components/schemas/"))
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in operation.path else "query",
            "required": name in schema.get("required", ()),
            "description": field.get("description", ""),
            "schema": field.get("anyOf", [field])[0],  # A query has no null.
        }
        for name, field in schema["properties"].items()
    ]


def _content(media_type: str, model: type[BaseModel]) -> dict[str, Any]:
    if media_type == JSON:
        return {JSON: {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}
    binary = {"format": "binary"} if media_type == BYTES else {}
    return {media_type: {"schema": {"type": "string", **binary}}}


def _error_statuses() -> list[int]:
    return sorted({error.status for error in ERRORS_BY_CODE.values()})


def _error(status: int) -> dict[str, Any]:
    codes = ", ".join(code for code, error in ERRORS_BY_CODE.items() if error.status == status)
    # What is not even HTTP, such as an overlong request line, is refused before any route.
    content = _content(JSON, Error) | (_content(TEXT, Error) if status == 400 else {})
    return {"description": f"{HTTPStatus(status).phrase}: {codes}", "content": content}
