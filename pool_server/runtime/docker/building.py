"""Building an image from a Dockerfile, with the engine's classic builder."""

import asyncio
import io
import json
import posixpath
import random
import tarfile
import zlib
from collections.abc import Mapping
from typing import Any

import docker.auth
from docker.utils.build import PatternMatcher

from pool_protocol.errors import BadRequest, PoolFull
from pool_server.runtime import ContainerSpec, cores
from pool_server.runtime.docker import logins
from pool_server.runtime.docker.engine import Engine, Refusal
from pool_server.runtime.docker.pinning import usual_cores
from pool_server.runtime.docker.remains import request

CPU_PERIOD = 100_000
_MAX_UNPACKED = 2 << 30
_TAIL = 3000


async def build(engine: Engine, context: bytes, spec: ContainerSpec) -> None:
    """Cancelling it hangs up, on which the engine ends the step that is running."""
    query: dict[str, Any] = {
        "t": spec.image,
        "forcerm": "1",
        "networkmode": spec.network,
        "memory": str(spec.memory),
        "memswap": str(spec.memory),
        "cpuperiod": str(CPU_PERIOD),
        "cpuquota": str(int(spec.cpus * CPU_PERIOD)),
        "buildargs": json.dumps(dict(spec.env)),
    }
    facts = await engine.facts()
    if facts.has_cpusets and 0 < spec.cores < facts.cores:  # For `make -j$(nproc)`.
        chosen = cores.window(usual_cores(facts.cores), spec.cores, random.randrange(facts.cores))
        query["cpusetcpus"] = cores.as_list(chosen)
    body = await asyncio.to_thread(_without_ignored, context)
    headers, output = await asyncio.to_thread(_headers), ""
    try:
        async with request(engine, "build", None, body=body, headers=headers, **query) as reply:
            async for line in reply.content:
                event = json.loads(line)
                output = (output + event.get("stream", ""))[-_TAIL:]
                if error := event.get("error"):
                    raise Refusal(400, error)
    except Refusal as refusal:
        if refusal.mentions("no space left"):
            raise PoolFull("the engine's disk is too full to build: set --disk-budget") from None
        raise BadRequest(
            f"the task's Dockerfile does not build: {refusal.explanation}\n{output}"
        ) from None


def _headers() -> Mapping[str, str]:
    """`FROM` pulls with the credentials that every pull has."""
    known = docker.auth.encode_header(logins.for_every_registry())
    return {"Content-Type": "application/x-tar", "X-Registry-Config": known.decode()}


def _without_ignored(context: bytes) -> bytes:
    """The engine leaves `.dockerignore` to its client."""
    kept, size, patterns = io.BytesIO(), 0, []
    try:
        with tarfile.open(fileobj=io.BytesIO(context), mode="r:gz") as source:
            for entry in source:
                if (size := size + entry.size + (16 << 10)) > _MAX_UNPACKED:
                    raise BadRequest(f"build: the context unpacks to over {_MAX_UNPACKED >> 30}g")
                is_list = entry.isfile() and posixpath.normpath(entry.name) == ".dockerignore"
                if is_list and (file := source.extractfile(entry)):
                    lines = file.read(1 << 20).decode(errors="replace").splitlines()
                    patterns = [line.strip() for line in lines if not line.startswith("#")]
            if not patterns:
                return context
            ignored: Any = PatternMatcher([*filter(None, patterns), "!Dockerfile"])
            with tarfile.open(fileobj=kept, mode="w:gz", compresslevel=1) as target:
                for entry in source:
                    if not ignored.matches(posixpath.normpath(entry.name)):
                        target.addfile(entry, source.extractfile(entry) if entry.isfile() else None)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise BadRequest(f"build: the context is not a gzipped tar file: {error}") from None
    return kept.getvalue()
