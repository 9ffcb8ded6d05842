"""A lease's options, as parts of `E2B_API_URL`: `/e2b/network=none/allow=10.2.0.5:8000`.

A framework that is used unchanged can say nothing else, and each job can have its own.
"""

from typing import Any
from urllib.parse import unquote

from aiohttp import web
from pydantic import ValidationError

from pool_protocol.errors import BadRequest
from pool_protocol.fields import complaints
from pool_protocol.wire import AllocateRequest

IN_A_ROUTE = "{options:(?:/[a-z_]+=[^/]*)*}"
_NAMES = "allow cpus cwd disk hide_future image memory network run ttl wait".split()


def url_options(request: web.Request) -> dict[str, Any]:
    given: dict[str, Any] = {}
    # The raw parts, because a range or an image has its `/` as `%2F`.
    for part in request.rel_url.raw_parts[2:]:
        name, is_option, value = unquote(part).partition("=")
        if not is_option:
            break
        if name not in _NAMES:
            raise BadRequest(f"E2B_API_URL: {name[:50]} is none of {', '.join(_NAMES)}")
        given[name] = [*given.get(name, ()), *value.split(",")] if name == "allow" else value
    try:
        return AllocateRequest.model_validate(given, strict=False).model_dump(exclude_unset=True)
    except ValidationError as invalid:
        raise BadRequest(f"E2B_API_URL: {complaints(invalid)}") from None
