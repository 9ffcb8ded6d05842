"""The routes that read a node's records."""

from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel

from pool_protocol import records
from pool_server.api.access import Level, needs
from pool_server.api.bodies import json_response, parse
from pool_server.api.routes import SERVICE

M = TypeVar("M", bound=BaseModel)
routes = web.RouteTableDef()


def _query(model: type[M], request: web.Request) -> M:
    return parse(model, dict(request.query))


@routes.get("/leases")
@needs(Level.READ)
async def leases(request: web.Request) -> web.Response:
    journal = request.app[SERVICE].journal
    return json_response(await journal.leases(_query(records.LeasesQuery, request)))


@routes.get("/leases/{lease_id}")
@needs(Level.READ)
async def lease(request: web.Request) -> web.Response:
    return json_response(await request.app[SERVICE].journal.lease(request.match_info["lease_id"]))


@routes.get("/evaluations")
@needs(Level.READ)
async def evaluations(request: web.Request) -> web.Response:
    journal = request.app[SERVICE].journal
    return json_response(await journal.evaluations(_query(records.EvaluationsQuery, request)))


@routes.get("/evaluations/{evaluation_id}")
@needs(Level.READ)
async def evaluation(request: web.Request) -> web.Response:
    journal = request.app[SERVICE].journal
    return json_response(await journal.evaluation(request.match_info["evaluation_id"]))


@routes.get("/activity")
@needs(Level.READ)
async def activity(request: web.Request) -> web.Response:
    journal = request.app[SERVICE].journal
    return json_response(await journal.activity(_query(records.ActivityQuery, request)))
