"""The connection to the API server.

Objects stay plain JSON, because building kubernetes_asyncio's models for every event of thousands
of pods would hold up the event loop.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from pool_protocol.errors import EngineUnavailable
from pool_server.config.kubernetes import KubernetesSettings
from pool_server.runtime.kubernetes.credentials import Credentials

Json = dict[str, Any]
Query = Mapping[str, str] | Sequence[tuple[str, str]]

CALL_SECONDS = 30
CONCURRENT_CALLS = 64
LONGEST_EVENT = 2 << 20
"""A watch sends each object as one line, and etcd holds objects of up to 1.5 MiB."""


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
        self.credentials = Credentials(settings)
        # No limit on connections: every lease holds one open.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), read_bufsize=LONGEST_EVENT, trust_env=True
        )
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
        options = await self._options(path)
        with _unavailable_on_failure():
            async with (
                asyncio.timeout(seconds),
                self._session.request(method, params=query, json=body, **options) as response,
            ):
                if response.status == 401:
                    self.credentials.rejected()
                await _raise_if_refused(response)
                yield response

    async def websocket(
        self, path: str, query: Query, protocol: str
    ) -> aiohttp.ClientWebSocketResponse | str:
        """The open socket, or why the API server would not open it."""
        options = await self._options(path)
        with _unavailable_on_failure():
            async with self._calls, asyncio.timeout(CALL_SECONDS):
                try:
                    return await self._session.ws_connect(
                        params=query, protocols=[protocol], autoping=False, **options
                    )
                except aiohttp.WSServerHandshakeError as error:
                    return f"the API server answered {error.status}"

    async def own_address(self) -> str:
        """This machine's address on its way to the cluster."""
        server, loop = urlsplit((await self.credentials.current()).host), asyncio.get_running_loop()
        with _unavailable_on_failure():  # Connecting a datagram socket sends nothing.
            route, _ = await loop.create_datagram_endpoint(
                asyncio.DatagramProtocol, remote_addr=(server.hostname or "", server.port or 443)
            )
        with closing(route):
            return str(route.get_extra_info("sockname")[0])

    async def close(self) -> None:
        await self.credentials.close()
        await self._session.close()

    async def _options(self, path: str) -> Json:
        login = await self.credentials.current()
        return {
            "url": f"{login.host}{path.format(namespace=login.namespace)}",
            "headers": {"User-Agent": "swe-pool"}
            | ({"Authorization": login.authorization} if login.authorization else {}),
            "proxy": login.proxy,
            "ssl": login.tls,
            "server_hostname": login.tls_server_name,
        }
