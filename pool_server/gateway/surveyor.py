"""Asking every node how it is, and which keys it holds.

Whoever asks during one round shares the next, and rounds are paced. So the load on the nodes
depends on their number alone, however many requests arrive or wait.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import aiohttp
import structlog
from pydantic import ValidationError
from yarl import URL

from pool_protocol.errors import EngineUnavailable
from pool_protocol.wire import MAX_SURVEYED_KEYS, Survey
from pool_server.background import Background
from pool_server.config.gateway import GatewaySettings
from pool_server.gateway.link import Link, NoAnswer, no_answer, post, read_fields
from pool_server.gateway.nodes import Node, Nodes

log = structlog.get_logger()
TIMEOUT = 5.0
LONGEST_SILENCE = 30.0
"""After this long, calls in flight to a node that does not answer are given up."""
_IDLE_INTERVAL = 1.0
_BUSY_INTERVAL = 0.2
_PACE_PER_NODE = 0.002
"""About ten times what a question costs the gateway."""


@dataclass(slots=True)
class _Round:
    keys: set[str] = field(default_factory=set)
    holders: dict[str, list[Node]] = field(default_factory=dict)
    done: asyncio.Event = field(default_factory=asyncio.Event)


class Surveyor:
    def __init__(self, nodes: Nodes, link: Link, settings: GatewaySettings) -> None:
        self._nodes = nodes
        self._link = link
        self._longest_silence = min(LONGEST_SILENCE, settings.outage_patience)
        given = "max_containers_per_node" in settings.model_fields_set
        self._expected_cap = settings.max_containers_per_node if given else None
        self._background = Background()
        self._next = _Round()
        self._wanted = asyncio.Event()
        self._silent: set[Node] = set()
        self.is_busy: Callable[[], bool] = lambda: False
        self.on_news: Callable[[], None] = lambda: None

    async def start(self) -> None:
        self._background.spawn(self._run())
        await self.look()

    async def stop(self) -> None:
        await self._background.stop()

    def hurry(self) -> None:
        self._wanted.set()

    async def look(self, key: str | None = None) -> list[Node]:
        """Wait for a round that begins after now. Returns the nodes that hold `key`."""
        while key and len(self._next.keys) >= MAX_SURVEYED_KEYS:
            await self._next.done.wait()
        round_ = self._next
        if key:
            round_.keys.add(key)
        self._wanted.set()
        await round_.done.wait()
        return round_.holders.get(key or "", [])

    async def _run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_INTERVAL if self.is_busy() else _IDLE_INTERVAL):
                    await self._wanted.wait()
            self._wanted.clear()
            round_, self._next, began = self._next, _Round(), time.monotonic()
            asked = []
            for place, node in enumerate(self._nodes, 1):
                if node not in self._silent:
                    asked.append(self._background.spawn(self._ask(node, round_)))
                if place % 4 == 0:
                    await asyncio.sleep(0)  # A hundred at once would hold up every command.
            if asked:
                await asyncio.wait(asked)
            self.on_news()
            round_.done.set()
            await asyncio.sleep(began + _PACE_PER_NODE * len(self._nodes.all) - time.monotonic())

    async def _ask(self, node: Node, round_: _Round) -> None:
        began = time.monotonic()
        for key in await self._update(node, list(round_.keys)):
            round_.holders.setdefault(key, []).append(node)
        if not node.reachable and time.monotonic() - began > TIMEOUT / 5:
            self._silent.add(node)
            self._background.spawn(self._await_return(node, began))

    async def _await_return(self, node: Node, silent_since: float) -> None:
        """Poll a silent node outside the rounds, so that no round waits for it."""
        while not node.reachable:
            if time.monotonic() - silent_since > self._longest_silence:
                node.give_up(only_movable=False)
            await asyncio.sleep(_BUSY_INTERVAL)
            began = time.monotonic()
            await self._update(node, [])
            if time.monotonic() - began < TIMEOUT / 5:
                break
        self._silent.remove(node)
        self.on_news()

    async def _update(self, node: Node, keys: list[str]) -> list[str]:
        asked_for, fault, cap = node.asked_for, node.fault, node.status.max_containers
        known = []
        try:
            async with asyncio.timeout(TIMEOUT):
                if not node.reachable:
                    await self._identify(node)
                survey = await self._survey(node, keys)
        except (aiohttp.ClientError, TimeoutError) as error:
            node.lose(str(no_answer(node, error)))
        except EngineUnavailable as error:
            node.lose(str(error))
        else:
            node.take_in(survey, asked_for)
            known = survey.known
            if survey.fault:
                node.give_up(only_movable=True)
        if node.fault and node.fault != fault:
            log.warning("a node is down", node=node.url, error=node.fault)
        elif fault and not node.fault:
            log.info("a node is up", node=node.url, max_containers=node.status.max_containers)
        if node.status.max_containers != cap:
            self._check_cap(node)
        return known

    async def _survey(self, node: Node, keys: list[str]) -> Survey:
        call = post("/survey", keys=keys)
        try:
            reply = await self._link.ask(node, call)
        except NoAnswer as error:
            if not error.sent:
                raise
            reply = await self._link.ask(node, call)  # One broken connection is not a dead node.
        try:
            return Survey.model_validate(reply.fields)
        except ValidationError:
            raise EngineUnavailable(
                f"{node.url} is a gateway, or a swe-pool of another version: list only pools that "
                "run containers, of the gateway's version"
            ) from None

    async def _identify(self, node: Node) -> None:
        """With no token: a stranger at that address must not be sent one."""
        async with self._link.session.get(f"{node.url}/healthz", allow_redirects=False) as response:
            fields = await read_fields(response, 1 << 16)
        if fields.get("service") == "swe-pool" or {"code", "retryable"} <= fields.keys():
            node.stranger = None
            return
        what = "swe_exec_server" if "running_containers" in fields else "what has that port"
        node.stranger = (
            f"{node.url} is not a swe-pool: on that host, stop {what} and run `swe-pool serve "
            f"--host 0.0.0.0 --port {URL(node.url).port} --allow-from GATEWAY_ADDRESS`"
        )
        raise EngineUnavailable(node.stranger)

    def _check_cap(self, node: Node) -> None:
        if self._expected_cap not in (None, node.status.max_containers):
            log.warning(
                f"the node {node.url} allows {node.status.max_containers} containers, not the "
                f"{self._expected_cap} of this gateway's --max-containers-per-node: the node's "
                "own setting counts, so set it there"
            )
