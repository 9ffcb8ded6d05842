"""What the environment says of itself and of its tasks."""

import asyncio
from functools import cache
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel

from pool_protocol.errors import BadRequest
from pool_protocol.fields import Request
from pool_protocol.openenv import SweAction, SweObservation, SweReset, SweState
from pool_protocol.operations import Level
from pool_server.api.binder import NODE, VERSION
from pool_server.api.bodies import parse, read_body
from pool_server.api.openenv.episodes import id_at
from pool_server.api.openenv.routing import Routes, json_object

routes = Routes()
NAME = "swe"
_DESCRIPTION = (
    "Software engineering tasks: run commands in a repository, then submit the diff to its tests."
)


class _Choice(Request):
    split: Literal["train"] = "train"
    index: int | None = None
    start: int | None = None
    stop: int | None = None


@routes.serve("GET", "/health", Level.PUBLIC)
async def health(request: web.Request) -> web.Response:
    request.app[NODE].pool.health.require()
    return web.json_response({"status": "healthy"})


@routes.serve("GET", "/metadata", Level.READ)
async def metadata(request: web.Request) -> web.Response:
    unset = dict.fromkeys(("readme_content", "author", "documentation_url"))
    return web.json_response(
        {"name": NAME, "description": _DESCRIPTION, "version": VERSION} | unset
    )


@routes.serve("GET", "/schema", Level.READ)
async def schema(request: web.Request) -> web.Response:
    observation = _schema(SweObservation)
    return web.json_response(
        {
            "action": _schema(SweAction),
            "observation": observation,
            "reset_observation": observation,
            "state": _schema(SweState),
        }
    )


@routes.serve("GET", "/openapi.json", Level.READ)
async def openapi(request: web.Request) -> web.Response:
    session = {"session_id": {"type": "string"}}
    step = {"type": "object", "properties": session | {"action": _schema(SweAction)}}
    reset = _schema(SweReset) | {"properties": _schema(SweReset)["properties"] | session}
    in_query = [{"name": "session_id", "in": "query", "schema": session["session_id"]}]
    choice = _schema(_Choice)
    paths = {
        "/reset": _operation("Start an episode", reset),
        "/step": _operation("Run a command, or submit", step),
        "/state": _operation("The state of an episode", parameters=in_query),
        "/close": _operation("End a session", {"type": "object", "properties": session}),
        "/health": _operation("Whether the engine answers"),
        "/metadata": _operation("The environment's name and version"),
        "/schema": _operation("The schemas of actions, observations and state"),
        "/tasks": _operation("Every task's id"),
        "/mcp": _operation("JSON-RPC. The environment has no tools", {"type": "object"}),
        "/list_environments": _operation("The environment's name"),
        f"/{NAME}/splits": _operation("The one split"),
        f"/{NAME}/tasks": _operation("Every task's id", choice),
        f"/{NAME}/num_tasks": _operation("How many tasks there are", choice),
        f"/{NAME}/task": _operation("The task at `index`", choice),
        f"/{NAME}/task_range": _operation("The ids from `start` to `stop`", choice),
    }
    # The version is that of OpenEnv's HTTP profile, and the paths are relative to this document.
    info = {"title": "swe-pool's OpenEnv environment", "version": "1.0.0"}
    return web.json_response(
        {"openapi": "3.1.0", "info": info, "servers": [{"url": "."}], "paths": paths}
    )


@routes.serve("POST", "/mcp", Level.READ)
async def mcp(request: web.Request) -> web.Response:
    body = await read_body(request)
    try:
        return web.json_response(answer_rpc(json_object(body)))
    except BadRequest as error:
        return web.json_response(_rpc_error(None, -32700, str(error)))


@routes.serve("GET", "/list_environments", Level.READ)
async def list_environments(request: web.Request) -> web.Response:
    return web.json_response([NAME])


@routes.serve("GET", f"/{NAME}/splits", Level.READ)
async def splits(request: web.Request) -> web.Response:
    return web.json_response([{"name": "train", "type": "train"}])


@routes.serve("GET", "/tasks", Level.READ)
@routes.serve("POST", f"/{NAME}/tasks", Level.READ)
@routes.serve("POST", f"/{NAME}/task_range", Level.READ)
async def tasks(request: web.Request) -> web.Response:
    asked, ids = await _choice(request), request.app[NODE].tasks.ids

    def listing() -> web.Response:
        indexes = range(len(ids))[asked.start : asked.stop]
        listed = [{"task_id": ids[index], "index": index} for index in indexes]
        return web.json_response({"tasks": listed, "env_name": NAME})

    return await asyncio.to_thread(listing)


@routes.serve("POST", f"/{NAME}/num_tasks", Level.READ)
async def num_tasks(request: web.Request) -> web.Response:
    await _choice(request)
    return web.json_response({"num_tasks": len(request.app[NODE].tasks.ids)})


@routes.serve("POST", f"/{NAME}/task", Level.READ)
async def task(request: web.Request) -> web.Response:
    known, index = request.app[NODE].tasks, (await _choice(request)).index
    if index is None:
        raise BadRequest("index: is required")
    found = await known.find(id_at(known, index))
    assert found
    shown = {"repo": found.repo, "problem_statement": found.problem_statement}
    return web.json_response({"task": {"task_id": found.instance_id, "index": index} | shown})


def answer_rpc(call: Any) -> dict[str, Any]:
    if not (isinstance(call, dict) and call.get("jsonrpc") == "2.0" and "method" in call):
        return _rpc_error(None, -32600, "this is not a JSON-RPC 2.0 request")
    if call["method"] == "tools/list":
        return {"jsonrpc": "2.0", "id": call.get("id"), "result": {"tools": []}}
    return _rpc_error(call.get("id"), -32601, "this environment has no tools: use reset and step")


def _rpc_error(call_id: Any, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call_id, "error": {"code": code, "message": message}}


async def _choice(request: web.Request) -> _Choice:
    return parse(_Choice, await read_body(request) or dict(request.query))


@cache
def _schema(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _operation(summary: str, body: Any = None, **more: Any) -> dict[str, Any]:
    replies = {"200": {"description": summary}, "default": {"description": "A pool's error"}}
    if body:
        more["requestBody"] = {"content": {"application/json": {"schema": body}}}
    return {"post" if body else "get": {"summary": summary, "responses": replies, **more}}
