"""The OpenAPI document, made from the wire models."""

import asyncio
import functools
import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

from pool_protocol import records, wire
from pool_protocol.errors import ERRORS_BY_CODE
from pool_server.api.access import Level, needs
from pool_server.api.bodies import JSON
from pool_server.api.routes import VERSION

routes = web.RouteTableDef()
_BYTES, _TEXT = "application/octet-stream", "text/plain"
_Content = type[BaseModel] | str
"""A model, or else a media type."""


@dataclass(frozen=True)
class Operation:
    route: str
    name: str
    summary: str
    reply: _Content
    body: _Content | None = None
    query: type[BaseModel] | None = None
    keyed: bool = False
    level: Level = Level.FULL


def _call(name: str, summary: str, body: _Content, reply: _Content, keyed: bool) -> Operation:
    return Operation(f"POST /{name}", name, summary, reply, body, keyed=keyed)


def _look(
    path: str, name: str, summary: str, reply: _Content, query: type[BaseModel] | None = None
) -> Operation:
    return Operation(f"GET {path}", name, summary, reply, query=query, level=Level.READ)


# fmt: off
OPERATIONS = (
    _call("allocate", "Lease a container", wire.AllocateRequest, wire.AllocateReply, True),
    _call("allocate_group", "Lease several containers, all or none",
          wire.AllocateGroupRequest, wire.GroupReply, True),
    _call("fork", "Lease copies of a lease's files", wire.ForkRequest, wire.GroupReply, True),
    _call("prewarm", "Start containers ahead of their leases",
          wire.PrewarmRequest, wire.PrewarmReply, False),
    _call("heartbeat", "Renew a lease", wire.LeaseRequest, wire.Reply, False),
    _call("exec", "Run a command", wire.ExecRequest, wire.ExecResult, True),
    _call("diff", "Take the changes as a patch", wire.DiffRequest, wire.DiffResult, True),
    _call("evaluate", "Grade a patch", wire.EvaluateRequest, wire.Verdict, True),
    _call("close", "End a lease, or a run's leases", wire.CloseRequest, wire.CloseReply, False),
    _call("drain", "Stop or resume granting leases", wire.DrainRequest, wire.StatusReply, False),
    Operation("GET /files", "read_file", "Read a file", _BYTES, query=wire.FileRequest),
    Operation("PUT /files", "write_file", "Write a file", wire.Reply, _BYTES, wire.FileRequest,
              keyed=True),
    Operation("GET /healthz", "health", "Whether an engine answers", wire.HealthReply,
              level=Level.PUBLIC),
    _look("/status", "status", "Slots, queue and warm containers, by node", wire.StatusReply),
    _look("/images", "images", "The images at hand", wire.ImagesReply),
    _look("/metrics", "metrics", "Prometheus metrics", _TEXT),
    _look("/activity", "activity", "Timings, verdicts and errors over time",
          records.ActivityReply, records.ActivityQuery),
    _look("/leases", "list_leases", "Leases, open and ended",
          records.LeasesReply, records.LeasesQuery),
    _look("/leases/{lease_id}", "read_lease", "A lease's commands and patch", records.LeaseReply),
    _look("/evaluations", "list_evaluations", "Verdicts",
          records.EvaluationsReply, records.EvaluationsQuery),
    _look("/evaluations/{evaluation_id}", "read_evaluation", "A verdict's patch and failed tests",
          records.EvaluationReply),
    _look("/evaluations/{evaluation_id}/log", "read_log", "An evaluation's whole log", _TEXT),
)
# fmt: on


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
    contents: list[_Content | None] = [Error]
    contents += (part for each in OPERATIONS for part in (each.body, each.reply))
    models = [part for part in dict.fromkeys(contents) if part and not isinstance(part, str)]
    _, schemas = models_json_schema(
        [(model, mode) for model in models],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        method, path = operation.route.split()
        paths.setdefault(path, {})[method.lower()] = _describe(operation)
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


def _describe(operation: Operation) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", operation.route)
    ]
    if operation.query:
        parameters += _query_parameters(operation.query)
    if operation.keyed:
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
        "responses": {"200": {"description": "OK", "content": _content(operation.reply)}, **errors},
    }
    if operation.body:
        required = operation.body not in (wire.DrainRequest, _BYTES)
        described["requestBody"] = {"required": required, "content": _content(operation.body)}
    return described


def _query_parameters(model: type[BaseModel]) -> list[dict[str, Any]]:
    text = json.dumps(model.model_json_schema(schema_generator=_Schemas))
    schema = json.loads(text.replace("#/$defs/", "#/components/schemas/"))
    return [
        {
            "name": name,
            "in": "query",
            "required": name in schema.get("required", ()),
            "description": field.get("description", ""),
            "schema": field.get("anyOf", [field])[0],  # A query has no null.
        }
        for name, field in schema["properties"].items()
    ]


def _content(content: _Content) -> dict[str, Any]:
    if isinstance(content, str):
        binary = {"format": "binary"} if content == _BYTES else {}
        return {content: {"schema": {"type": "string", **binary}}}
    return {JSON: {"schema": {"$ref": f"#/components/schemas/{content.__name__}"}}}


def _error_statuses() -> list[int]:
    return sorted({error.status for error in ERRORS_BY_CODE.values()})


def _error(status: int) -> dict[str, Any]:
    codes = ", ".join(code for code, error in ERRORS_BY_CODE.items() if error.status == status)
    # What is not even HTTP, such as an overlong request line, is refused before any route.
    content = _content(Error) | (_content(_TEXT) if status == 400 else {})
    return {"description": f"{HTTPStatus(status).phrase}: {codes}", "content": content}
