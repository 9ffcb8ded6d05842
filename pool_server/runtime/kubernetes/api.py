"""The connection to the API server.

kubernetes_asyncio finds the credentials and sets up TLS. Objects stay plain JSON, because building
its models for every event of thousands of pods would hold up the event loop.
"""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from kubernetes_asyncio.config import load_incluster_config, load_kube_config
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from pool_protocol.errors import EngineUnavailable
from pool_server.config.kubernetes import KubernetesSettings

Json = dict[str, Any]
Query = Mapping[str, str] | Sequence[tuple[str, str]]

CALL_SECONDS = 30
CONCURRENT_CALLS = 64
CREDENTIAL_SECONDS = 60
"""Tokens rotate, so they are read again this often."""
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Refusal(EngineUnavailable):
    """The API server's own no. A caller that knows what it means raises something more exact."""

    def __init__(self, status: Json) -> None:
        self.reason: str = status.get("reason", "")
        self.message: str = status.get("message", "")
        super().__init__(f"Kubernetes refused: {self.message}")


def _passes(error: BaseException) -> bool:
    # Pods that are created at once conflict over their quota's counters.
    return isinstance(error, Refusal) and error.reason in ("TooManyRequests", "Conflict")


@contextmanager
def _unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = str(error) or "no reply in time"
        raise EngineUnavailable(f"the Kubernetes API server does not answer: {cause}") from error


async def _raise_if_refused(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    text = await response.text(errors="replace")
    # Only a Status is the API server's word: a proxy's 404 does not mean that a pod is gone.
    if response.content_type == "application/json":
        body = json.loads(text)
        if isinstance(body, dict) and body.get("kind") == "Status":
            raise Refusal(body)
    if response.status == 429:
        raise Refusal({"reason": "TooManyRequests", "message": text[:200]})
    raise EngineUnavailable(f"the Kubernetes API answered {response.status}: {text[:200]}")


class Api:
    """Calls within one namespace. Each raises `EngineUnavailable` if it fails."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._configuration = Configuration()
        self._client: RESTClientObject | None = None
        self._namespace = ""
        self._load_at = 0.0
        self._loading = asyncio.Lock()
        self._calls = asyncio.Semaphore(CONCURRENT_CALLS)

    @retry(
        retry=retry_if_exception(_passes),
        wait=wait_random_exponential(0.1, max=4),
        stop=stop_after_attempt(8),
        reraise=True,
    )
    async def call(
        self, method: str, path: str, query: Query | None = None, body: Json | None = None
    ) -> Json:
        async with self._calls, self.request(method, path, query, body) as response:
            reply: Json = await response.json()
            return reply

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Json | None = None,
        seconds: float = CALL_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try that does not queue behind other calls. `seconds` covers reading the body."""
        with _unavailable_on_failure():
            async with asyncio.timeout(seconds):
                session, options = await self._prepare(path)
                async with session.request(method, params=query, json=body, **options) as response:
                    await _raise_if_refused(response)
                    yield response

    async def websocket(
        self, path: str, query: Query, protocol: str
    ) -> aiohttp.ClientWebSocketResponse | str:
        """The open socket, or why the API server would not open it."""
        with _unavailable_on_failure():
            async with self._calls, asyncio.timeout(CALL_SECONDS):
                session, options = await self._prepare(path)
                try:
                    return await session.ws_connect(
                        params=query, protocols=[protocol], autoping=False, **options
                    )
                except aiohttp.WSServerHandshakeError as error:
                    return f"the API server answered {error.status}"

    async def own_address(self) -> str:
        """This machine's address on its way to the cluster."""
        _, options = await self._prepare("")
        server, loop = urlsplit(options["url"]), asyncio.get_running_loop()
        with _unavailable_on_failure():  # Connecting a datagram socket sends nothing.
            route, _ = await loop.create_datagram_endpoint(
                asyncio.DatagramProtocol, remote_addr=(server.hostname or "", server.port or 443)
            )
        with closing(route):
            return str(route.get_extra_info("sockname")[0])

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _prepare(self, path: str) -> tuple[aiohttp.ClientSession, Json]:
        async with self._loading:
            if not self._client or time.monotonic() > self._load_at:
                self._client = await self._load()
                self._load_at = time.monotonic() + CREDENTIAL_SECONDS
        configuration = self._configuration
        token = configuration.api_key.get("BearerToken")
        return self._client.pool_manager, {
            "url": f"{configuration.host}{path.format(namespace=self._namespace)}",
            "headers": {"User-Agent": "swe-pool"}
            | ({"Authorization": token.strip()} if token else {}),
            "proxy": configuration.proxy,
            "server_hostname": configuration.tls_server_name,
        }

    async def _load(self) -> RESTClientObject:
        settings = self._settings
        file = str(settings.kube_config or os.environ.get("KUBECONFIG", ""))
        in_pod = not (file or settings.kube_context) and "KUBERNETES_SERVICE_HOST" in os.environ
        file = file or "~/.kube/config"
        try:
            if in_pod:
                load_incluster_config(self._configuration, try_refresh_token=False)
                namespace = (await asyncio.to_thread(OWN_NAMESPACE.read_text)).strip()
            else:
                loader = await load_kube_config(
                    file, settings.kube_context, self._configuration, persist_config=False
                )
                namespace = (loader.current_context or {})["context"].get("namespace", "default")
            self._namespace = self._namespace or settings.kube_namespace or namespace
            # No limit on connections: every lease holds one open.
            return self._client or RESTClientObject(self._configuration, maxsize=0)
        except Exception as error:  # The loader lets through whatever a broken file causes.
            source = "the pod's service account" if in_pod else f"{file} (see --kube-config)"
            # A YAML error goes on to quote the file, which holds secrets.
            cause = str(error).partition("\n")[0]
            raise EngineUnavailable(f"no Kubernetes credentials in {source}: {cause}") from None
