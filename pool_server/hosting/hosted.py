"""Starts an image's own server in its lease, and finds it again by its URL."""

import asyncio
import hmac
import time
from collections.abc import Sequence

import aiohttp

from pool_protocol.errors import BadRequest, EngineUnavailable, LeaseNotFound
from pool_server.background import Background
from pool_server.config.node import LeaseSettings
from pool_server.hosting.tunnels import NotListening, Tunnels
from pool_server.pool.leases import Lease
from pool_server.pool.pool import NodePool
from pool_server.runtime import ImageInfo, Stream
from pool_server.sandbox.programs import program

LOG = "/dev/shm/swe-pool-server.log"
_PROBE_TIMEOUT = 10
_LAUNCH_TIMEOUT = 60


class Hosting:
    def __init__(self, pool: NodePool, settings: LeaseSettings) -> None:
        self._pool = pool
        self._settings = settings
        self._background = Background()
        self._tunnels: dict[str, Tunnels] = {}
        pool.leases.on_end.append(self._forget)

    async def start(self, lease: Lease, image: ImageInfo | None) -> None:
        """Return once the server is healthy. After an error the caller ends the lease."""
        if image:
            await self._launch(lease, image)
        patience, pause = self._settings.hosted_timeout, 0.02
        deadline = time.monotonic() + patience
        while trouble := await self._probe(lease):
            status, log = await self._status_and_log(lease) if image else ("", "")
            if status:
                trouble = f"the image's command exited with {status} before it answered /health"
            elif time.monotonic() > deadline:
                trouble = f"no healthy server after {patience:g} s (--hosted-timeout): {trouble}"
            else:
                await asyncio.sleep(pause := min(pause * 1.3, 0.5))
                continue
            told = f"Its log:\n{log}" if log else "It printed nothing."
            raise BadRequest(f"port: {trouble}. {told if image else 'Its log was the pod log.'}")

    def url(self, lease: Lease, base_url: str) -> str | None:
        terms = lease.terms
        return f"{base_url}/hosted/{terms.id}/{terms.secret}" if terms.port else None

    def check_secret(self, lease_id: str, secret: str) -> None:
        """Without the secret, a caller does not even learn whether there is such a lease."""
        lease = self._pool.leases.open.get(lease_id)
        terms = lease.terms if lease else self._pool.leases.ended(lease_id)
        known = terms.secret if terms and terms.port else ""
        if not (hmac.compare_digest(known.encode(), secret.encode(errors="replace")) and known):
            raise LeaseNotFound("this URL is not that of a hosted lease: allocate with `port`")

    def tunnels(self, lease: Lease) -> Tunnels:
        self._pool.leases.require_container(lease)
        if lease.id not in self._tunnels:
            assert lease.terms.port
            self._tunnels[lease.id] = Tunnels(
                lambda argv: self._open_stream(lease, argv), lease.terms.port
            )
        return self._tunnels[lease.id]

    async def stop(self) -> None:
        while self._tunnels:
            self._background.spawn(self._tunnels.popitem()[1].shut())
        await self._background.stop(5)

    async def _launch(self, lease: Lease, image: ImageInfo) -> None:
        if not image.command:
            raise BadRequest("port: the image has no ENTRYPOINT or CMD to start a server with")
        # Not a job of the sandbox, whose shell has changed the image's environment.
        argv = ("bash", "--norc", "-pc", program("start_server"), "server")
        stream = await self._open_stream(lease, (*argv, image.workdir or "/", LOG, *image.command))
        variables = self._pool.variables(lease.terms.env)
        try:
            async with asyncio.timeout(_LAUNCH_TIMEOUT):
                pairs = "".join(f"{name}={value}\0" for name, value in variables.items())
                await stream.write(f"{pairs}\0".encode())
                said = await stream.read()
        except TimeoutError:
            said = None
        finally:
            stream.close()
        if said is None:
            raise EngineUnavailable("the engine's stream broke while the server was being started")

    async def _probe(self, lease: Lease) -> str:
        """What is wrong, or nothing."""
        url = f"http://localhost:{lease.terms.port}/health"
        try:
            async with (
                asyncio.timeout(_PROBE_TIMEOUT),
                aiohttp.ClientSession(connector=self.tunnels(lease), connector_owner=False) as http,
                http.get(url, allow_redirects=False) as reply,
            ):
                return "" if reply.status == 200 else f"GET /health answers {reply.status}"
        except NotListening as error:
            return str(error)
        except (aiohttp.ClientError, TimeoutError):
            return "GET /health gets no answer"

    async def _status_and_log(self, lease: Lease) -> tuple[str, str]:
        """The server's exit status, if it has one, and the end of its log."""
        done = await lease.container.sandbox.run_program(["server_log"], LOG)
        status, _, log = done.stdout.text().partition("\n")
        return status, log.strip()

    async def _open_stream(self, lease: Lease, argv: Sequence[str]) -> Stream:
        self._pool.health.require()
        self._pool.leases.require_container(lease)
        return await self._pool.runtime.open_stream(lease.container.name, argv, None)

    def _forget(self, lease: Lease) -> None:
        if tunnels := self._tunnels.pop(lease.id, None):
            self._background.spawn(tunnels.shut())
