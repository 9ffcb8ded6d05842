"""The pool's pods, kept up to date by one watch."""

import asyncio
import json
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog

from pool_protocol.errors import EngineUnavailable
from pool_server.runtime.kubernetes.api import Api, Refusal
from pool_server.runtime.kubernetes.status import Pod, read_pod

PODS = "/api/v1/namespaces/{namespace}/pods"
PAGE = 100
ROUND_SECONDS = 5
"""The API server ends each round of the watch after this. A round that outlasts it by
`LATE_SECONDS` has stalled, which a quiet connection would never show by itself."""
LATE_SECONDS = 3
RETRY_SECONDS = (0.2, 10.0)
MAX_EVICTED = 4096

log = structlog.get_logger()


class PodWatch:
    def __init__(self, api: Api, selector: str) -> None:
        self._api = api
        self._selector = selector
        self._changes: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._pods: dict[str, Pod] = {}
        self.evicted: dict[str, Pod] = {}
        """Pods that are gone. One goes within a second, before its lease has been asked why."""
        self._trusted = False
        self._task = asyncio.create_task(self._run())

    @property
    def pods(self) -> dict[str, Pod] | None:
        """The pods by name, or None while the watch is broken."""
        return self._pods if self._trusted else None

    def get(self, name: str) -> Pod | None:
        """None does not mean that the pod is gone: only that the watch cannot vouch for it."""
        return self._pods.get(name) if self._trusted else None

    def distrust(self) -> None:
        """Vouch for nothing until the API server has been heard from again."""
        self._trusted = False

    async def next_change(self, name: str, seconds: float) -> None:
        """Wait for news of a pod, or for `seconds`."""
        changed = self._changes.setdefault(name, asyncio.Event())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()

    async def list(self) -> tuple[dict[str, Pod], str]:
        """Ask the API server for all the pods, and the version from which to watch them."""
        pods: dict[str, Pod] = {}
        query = {"labelSelector": self._selector, "limit": str(PAGE)}
        while True:
            page = await self._api.call("GET", PODS, query)
            pods |= {item["metadata"]["name"]: read_pod(item) for item in page["items"]}
            if not page["metadata"].get("continue"):
                return pods, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    async def close(self) -> None:
        self._trusted = False
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        shortest, longest = RETRY_SECONDS
        pause = shortest
        while True:
            try:
                self._pods, version = await self.list()
                self._trusted = True
                for name in tuple(self._changes):
                    self._announce(name)
                while True:
                    version = await self._follow(version)
                    self._trusted, pause = True, shortest
            except Exception as error:  # Nothing may end the watch.
                self._trusted = False
                if pause == shortest:
                    expected = isinstance(error, EngineUnavailable)
                    log.warning("pod watch broke", error=str(error), exc_info=not expected)
                await asyncio.sleep(pause)
                pause = min(pause * 2, longest)

    async def _follow(self, version: str) -> str:
        """Apply one round of events, and return the version reached."""
        query = {
            "labelSelector": self._selector,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(ROUND_SECONDS),
        }
        clock = asyncio.get_running_loop().time
        began = clock()
        seconds = ROUND_SECONDS + LATE_SECONDS
        async with self._api.request("GET", PODS, query, seconds=seconds) as response:
            async for line in response.content:
                event = json.loads(line)
                kind, pod = event["type"], event["object"]
                if kind == "ERROR":
                    raise Refusal(pod)
                version = pod["metadata"]["resourceVersion"]
                if kind == "BOOKMARK":
                    continue
                name = pod["metadata"]["name"]
                if kind == "DELETED":
                    self._forget(name, read_pod(pod))
                else:
                    self._pods[name] = read_pod(pod)
                self._announce(name)
        if clock() - began < ROUND_SECONDS / 2:
            raise EngineUnavailable("the API server ended the watch early")
        return version

    def _forget(self, name: str, last: Pod) -> None:
        self._pods.pop(name, None)
        if last.evicted:
            self.evicted[name] = last
            if len(self.evicted) > MAX_EVICTED:
                del self.evicted[next(iter(self.evicted))]

    def _announce(self, name: str) -> None:
        if changed := self._changes.pop(name, None):
            changed.set()
