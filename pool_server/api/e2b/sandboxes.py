"""A sandbox is a lease with a lifetime, and has the lease's id. Its metadata is its labels."""

import asyncio
import contextlib
import json
import secrets
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from pydantic import Field

from pool_client import IMAGES_FOLDER, Box, Pool
from pool_protocol.errors import ImageNotFound, LeaseNotFound, PoolError
from pool_protocol.fields import MAX_SECONDS, Label
from pool_protocol.network import NONE, PUBLIC
from pool_protocol.records import MAX_PAGE, LeasesReply
from pool_server.api.binder import idempotency_key
from pool_server.api.bodies import parse
from pool_server.api.e2b.calls import GONE, KEYS, Call, Message, NotServed, read
from pool_server.api.e2b.network import Rules, within
from pool_server.api.e2b.options import url_options
from pool_server.api.e2b.templates import TEMPLATES, Limits

_ENVD_VERSION = "0.5.7"
"""It turns on raw uploads in the SDK, and leaves off file metadata."""
_NO_DOMAIN = "swe-pool-serves-no-ports.invalid"
"""Without a domain, `get_host` would give a name at E2B's own service."""
_IDLE_SECONDS = 3600
"""verifiers asks for a day, for which a killed run must not hold its containers."""
_TEMPLATE = "e2b.template"
"""The label that tells sandboxes from other leases."""


class _Timeout(Message):
    timeout: int = Field(300, ge=0, le=MAX_SECONDS)


class _NewSandbox(_Timeout, Limits):
    template: Label = Field(alias="templateID")
    metadata: dict[str, str] = {}
    env_vars: dict[str, str] = {}
    allow_internet_access: bool | None = None
    network: Rules = Rules()
    auto_pause: bool | None = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


class _Listing(Message):
    metadata: str = ""
    template: str | None = None
    started_after: datetime | None = None
    order: str = "desc"
    limit: int = Field(100, ge=1, le=MAX_PAGE)
    next_token: float | None = None


async def create(request: web.Request, pool: Pool) -> web.Response:
    asked = await read(request, _NewSandbox)
    if asked.auto_pause or asked.mcp or asked.iam or asked.volume_mounts:
        raise NotServed("pausing, MCP gateways, identities or volumes")
    wanted, their_key = _lease_options(request, asked), idempotency_key(request)
    key = their_key or secrets.token_hex(16)
    try:
        grant = await pool.request("POST", "/allocate", wanted, key=key)
    except ImageNotFound as error:
        raise ImageNotFound(f"a template is an image, and {error}") from None
    except asyncio.CancelledError:
        if not their_key:  # It may just have been granted, and nobody can ask for it again.
            with contextlib.suppress(PoolError):
                await pool.request("POST", "/close", {"key": key})
        raise
    return web.json_response(_handle(request, grant["lease_id"], asked.template), status=201)


def _lease_options(request: web.Request, asked: _NewSandbox) -> dict[str, Any]:
    in_url, rules = url_options(request), asked.network
    rules.allow_internet_access = asked.allow_internet_access
    rules.check()
    template = asked.template
    if template == "base":  # The SDK's default. slime leaves it, and names the image in metadata.
        template = asked.metadata.get("image") or in_url.get("image") or template
    in_url.pop("image", None)
    asked_hosts = () if in_url.get("network") == NONE else rules.allow
    return {
        "cwd": IMAGES_FOLDER,
        "run": "e2b",
        "ttl": _IDLE_SECONDS,
        **request.app[TEMPLATES].options(template),
        **asked.options,
        **in_url,
        "network": in_url.get("network", PUBLIC) if rules.internet else NONE,
        "allow": [*in_url.get("allow", ()), *asked_hosts] or None,
        "env": asked.env_vars or None,
        "lifetime": asked.timeout,
        "labels": {**asked.metadata, _TEMPLATE: asked.template},
    }


async def connect(request: web.Request, pool: Pool) -> web.Response:
    """As at E2B, it can only make the lifetime longer."""
    box, asked = _box(request, pool), await read(request, _Timeout)
    terms = await box.terms()
    if terms.ends_at and terms.ends_at < datetime.now(UTC).timestamp() + asked.timeout:
        await box.terms(lifetime=asked.timeout)
    template = terms.labels.get(_TEMPLATE, terms.image)
    return web.json_response(_handle(request, box.lease_id, template))


async def kill(request: web.Request, pool: Pool) -> web.Response:
    if not await pool.close_lease(request.match_info["id"]):
        raise LeaseNotFound("it has ended already, or is another pool's")
    return web.Response(status=204)


async def set_timeout(request: web.Request, pool: Pool) -> web.Response:
    await _box(request, pool).terms(lifetime=(await read(request, _Timeout)).timeout)
    return web.Response(status=204)


async def update_network(request: web.Request, pool: Pool) -> web.Response:
    box, rules = _box(request, pool), await read(request, Rules)
    rules.check()
    granted = await box.terms()
    allow = within(rules.allow, granted.allow)
    if rules.internet:
        network = url_options(request).get("network", PUBLIC)
        await box.narrow(granted.allow, network=network, for_now=True)
    else:
        await box.narrow(allow, network=NONE, for_now=True)
    return web.Response(status=204)


async def describe(request: web.Request, pool: Pool) -> web.Response:
    return web.json_response(await _description(_box(request, pool)))


async def list_all(request: web.Request, pool: Pool) -> web.Response:
    asked = parse(_Listing, dict(request.query))
    if asked.order != "desc":
        raise NotServed("lists that begin with the oldest")
    if "running" not in ",".join(request.query.getall("state", ["running"])):
        return web.json_response([])
    labels = {unquote(name): unquote(value) for name, value in parse_qsl(asked.metadata)}
    labels |= {_TEMPLATE: asked.template} if asked.template else {}
    since = asked.started_after.timestamp() if asked.started_after else 0
    query = {"state": "open", "labels": json.dumps(labels), "limit": str(MAX_PAGE)}
    found: list[dict[str, Any]] = []
    before, more = asked.next_token, True
    while more:
        params = query | ({"before": repr(before)} if before else {})
        page = LeasesReply.model_validate(await pool.request("GET", "/leases", params=params))
        for lease in page.leases:
            if _TEMPLATE in lease.labels and lease.granted_at >= since:
                if len(found) == asked.limit:
                    return web.json_response(found, headers={"X-Next-Token": repr(before)})
                with contextlib.suppress(*GONE):
                    found.append(await _description(pool.attach(lease.lease_id)))
            before = lease.granted_at
        more = page.more
    return web.json_response(found)


async def health(call: Call) -> web.Response:
    await call.box.heartbeat()
    return web.Response(status=204)


def _box(request: web.Request, pool: Pool) -> Box:
    return pool.attach(request.match_info["id"])


def _identity(sandbox_id: str, template: str) -> dict[str, Any]:
    return {
        "sandboxID": sandbox_id,
        "templateID": template,
        "clientID": "swe-pool",
        "envdVersion": _ENVD_VERSION,
        "domain": _NO_DOMAIN,
    }


def _handle(request: web.Request, sandbox_id: str, template: str) -> dict[str, Any]:
    token = request.app[KEYS].access_token(sandbox_id)
    return _identity(sandbox_id, template) | {"envdAccessToken": token}


async def _description(box: Box) -> dict[str, Any]:
    terms = await box.terms()
    metadata = dict(terms.labels)
    ends_at = terms.ends_at or terms.granted_at + MAX_SECONDS
    return _identity(box.lease_id, metadata.pop(_TEMPLATE, terms.image)) | {
        "state": "running",
        "metadata": metadata,
        "startedAt": datetime.fromtimestamp(terms.granted_at, UTC).isoformat(),
        "endAt": datetime.fromtimestamp(ends_at, UTC).isoformat(),
        "cpuCount": max(1, round(terms.cpus)),
        "memoryMB": terms.memory >> 20,
        "diskSizeMB": terms.disk >> 20,
        "pausedRetentionSeconds": None,
        "expiresAt": None,
    }
