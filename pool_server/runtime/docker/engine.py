"""The way to one engine: docker-py's blocking calls, in threads that cannot starve each other."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar
from urllib.parse import urlsplit

import docker
import docker.auth
import docker.errors
from docker.tls import TLSConfig

from pool_protocol.errors import EngineUnavailable, PoolError
from pool_server.runtime.docker.finding import find_engine, tls_for

T = TypeVar("T")


class Lane(Enum):
    """A kind of call, with its threads and its time limit in seconds."""

    HEALTH = (2, 5)
    QUICK = (16, 30)
    CONTAINERS = (64, 120)
    IMAGES = (32, 900)  # For a pull, this is the longest silence.


class Refusal(EngineUnavailable):
    """The engine answered with an error. Callers give meaning to those that they expect."""

    def __init__(self, http_status: int, explanation: str) -> None:
        super().__init__(f"the container engine answered {http_status}: {explanation}")
        self.http_status = http_status
        self.explanation = explanation

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in self.explanation.lower() for phrase in phrases)


@dataclass(frozen=True)
class Endpoint:
    """Where to open a raw connection: a socket's path, or a host and port."""

    path: str = ""
    host: str = ""
    port: int = 0
    tls: ssl.SSLContext | None = None


class _Client(docker.APIClient):
    """A proxy or a CA bundle that is set for the web must not come between us and the engine.

    The constructor already asks for the engine's version, so afterwards is too late to say so.
    """

    trust_env = property(lambda _: False, lambda *_: None)


@dataclass(frozen=True)
class Facts:
    """What stays the same for as long as an engine runs."""

    data_root: str
    containerd_store: bool
    cores: int
    has_cpusets: bool
    is_podman: bool


class Engine:
    def __init__(self, host: str | None) -> None:
        self.host, files = find_engine(host)
        address = urlsplit(self.host)
        if address.scheme not in ("unix", "tcp", "http", "https"):
            raise PoolError(f"--docker-host must start with unix:// or tcp://, not {self.host}")
        self._tls: TLSConfig | None = None
        if address.scheme == "unix":
            self.endpoint = Endpoint(path="/" + (address.netloc + address.path).lstrip("/"))
        else:
            self._tls, context = tls_for(files) if files else (None, None)
            port = address.port or (2376 if context else 2375)
            self.endpoint = Endpoint(host=address.hostname or "127.0.0.1", port=port, tls=context)
        try:
            docker.auth.load_config()  # Every client does, and would seem unable to connect.
        except (docker.errors.DockerException, ValueError, TypeError, AttributeError) as error:
            raise PoolError(
                "the logins in Docker's config.json cannot be read "
                f"({type(error).__name__}): mend that file, or move it away"
            ) from None
        self._threads = {
            lane: ThreadPoolExecutor(lane.value[0], f"engine-{lane.name.lower()}") for lane in Lane
        }
        self._clients: dict[Lane, docker.APIClient] = {}
        self._connecting = threading.Lock()
        self.api_version = "auto"
        self.closed = False
        self._facts: Facts | None = None

    async def facts(self) -> Facts:
        if (facts := self._facts) is None:
            info = await self.call(Lane.QUICK, lambda api: api.info())
            facts = self._facts = Facts(
                data_root=info["DockerRootDir"],
                containerd_store="io.containerd.snapshotter" in str(info.get("DriverStatus")),
                cores=info["NCPU"],
                has_cpusets=bool(info.get("CPUSet")),
                is_podman="BuildahVersion" in info,
            )
        return facts

    async def call(self, lane: Lane, action: Callable[[docker.APIClient], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads[lane], self._call, lane, action)

    def unreachable(self, error: BaseException) -> EngineUnavailable:
        while cause := error.__cause__ or error.__context__:
            error = cause
        if isinstance(error, ssl.SSLError) and "CERTIFICATE" in str(error):
            return EngineUnavailable(
                f"TLS with the container engine at {self.host} failed ({error}): check ca.pem, "
                "cert.pem and key.pem in DOCKER_CERT_PATH"
            )
        return EngineUnavailable(
            f"the container engine at {self.host} does not answer ({error or 'timed out'}): "
            "start it, or name another with --docker-host"
        )

    def close(self) -> None:
        self.closed = True
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
        for client in list(self._clients.values()):
            client.close()

    def _call(self, lane: Lane, action: Callable[[docker.APIClient], T]) -> T:
        try:
            return action(self._clients.get(lane) or self._connect(lane))
        except PoolError:
            raise
        except docker.errors.APIError as error:
            raise Refusal(error.status_code or 500, str(error.explanation)) from error
        except Exception as error:
            self._facts = None  # It may come back with other settings.
            # A broken connection surfaces as an error of docker, requests, urllib3 or http.
            raise self.unreachable(error) from error

    def _connect(self, lane: Lane) -> docker.APIClient:
        threads, timeout = lane.value
        client = _Client(
            self.host, self.api_version, timeout, tls=self._tls or False, max_pool_size=threads
        )
        if self.endpoint.path:
            _share_connections(client)
        self.api_version = client.api_version
        with self._connecting:
            return self._clients.setdefault(lane, client)


def _share_connections(client: docker.APIClient) -> None:
    """docker-py keeps a pool for each URL, and in a burst closes one that a thread still needs."""
    adapter: Any = client.get_adapter(client.base_url)
    pool = adapter.get_connection(client.base_url)
    adapter.get_connection = lambda *_: pool
