"""The pools behind a gateway: their tags in ids, their order for an image, and their status."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from yarl import URL

from pool_protocol import wire
from pool_protocol.errors import BadRequest, EngineUnavailable, LeaseNotFound, PoolError, PoolFull
from pool_protocol.wire import Survey

_ID_FIELDS = ("lease_id", "evaluation_id")
_CALLERS_OWN = ("env", "labels", "missing_tests")
"""A caller's variable or label may be named `lease_id`."""


class Node:
    """All that is known of a node is a hint, which the next survey replaces."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.tag = hashlib.sha256(url.encode()).hexdigest()[:8]
        """A hash of the URL, so that ids stay valid when the list of nodes changes."""
        self.status = wire.NodeStatus(url=url, active_containers=0, max_containers=0, healthy=False)
        self.fault: str | None = f"the node {url} has not been asked yet"
        self.reachable = False
        self.stranger: str | None = None
        """Set while something else has the node's address. It is sent nothing."""
        self.resting_until = 0.0
        self.asked_for = 0
        """How many slots this gateway has asked the node for, since it started."""
        self._pending = 0
        self._asked_for_at_survey = self._room = self._granted = 0
        self._calls: dict[asyncio.Timeout, bool] = {}

    @property
    def open(self) -> bool:
        return not self.fault and not self.status.draining

    @property
    def room(self) -> int:
        # The node's count misses requests that wait for a pull. Ours misses other gateways' ones.
        return min(
            self._room - (self.asked_for - self._asked_for_at_survey),
            self.status.max_containers - self._granted - self._pending,
        )

    def take_in(self, survey: Survey, asked_for_before: int) -> None:
        self.fault = survey.fault and f"the node {self.url} has no engine: {survey.fault}"
        self.status = survey.node.model_copy(update={"url": self.url, "error": self.fault})
        self.reachable = True
        self._room, self._granted = survey.room, survey.granted
        self._asked_for_at_survey = asked_for_before

    def lose(self, fault: str) -> None:
        self.fault, self.reachable = fault, False
        self.status = wire.NodeStatus(
            url=self.url,
            active_containers=0,
            max_containers=self.status.max_containers,
            healthy=False,
            error=fault,
        )

    def reserve(self, count: int) -> None:
        self.asked_for += count
        self._pending += count

    def settle(self, count: int, *, granted: bool) -> None:
        self._pending -= count
        self._granted += count * granted

    @contextlib.asynccontextmanager
    async def watching(self, *, movable: bool = False) -> AsyncIterator[None]:
        """Raises TimeoutError on `give_up`. A call has no deadline of its own here."""
        async with asyncio.timeout(None) as scope:
            self._calls[scope] = movable
            try:
                yield
            finally:
                del self._calls[scope]

    def give_up(self, *, only_movable: bool) -> None:
        for scope, movable in self._calls.items():
            if (movable or not only_movable) and not scope.expired():
                scope.reschedule(0)

    def public_id(self, own_id: str) -> str:
        return f"{self.tag}-{own_id}"

    def publish(self, reply: Any) -> None:
        """Make every id in a reply of this node name it."""
        if isinstance(reply, list):
            for item in reply:
                self.publish(item)
        elif isinstance(reply, dict):
            for name, value in reply.items():
                if name in _ID_FIELDS and value and isinstance(value, str):
                    # A verdict that came from another node has its tag already.
                    reply[name] = value if "-" in value else self.public_id(value)
                elif name == "node_url":
                    reply[name] = self.url
                elif name not in _CALLERS_OWN:
                    self.publish(value)


class Nodes:
    def __init__(self, urls: Sequence[str]) -> None:
        try:
            self.all = [Node(url) for url in dict.fromkeys(map(normal_url, urls))]
        except ValueError as error:
            raise PoolError(f"--exec-server-urls: {error}") from None
        self.by_tag = {node.tag: node for node in self.all}
        if len(self.by_tag) < len(self.all):
            raise PoolError("--exec-server-urls: two of them hash alike; give one another port")

    def __iter__(self) -> Iterator[Node]:
        return iter(self.all)

    def holding(self, public_id: str, missing: type[PoolError] = LeaseNotFound) -> tuple[Node, str]:
        """The node that an id names, and the id that it goes by there."""
        tag, _, own_id = public_id.partition("-")
        if tag not in self.by_tag or not own_id:
            raise missing(
                "this id names none of the gateway's nodes: it was not given "
                "out by a gateway, or its node is no longer in --exec-server-urls"
            )
        return self.by_tag[tag], own_id

    def at(self, url: str) -> Node:
        with contextlib.suppress(ValueError):
            url = normal_url(url)
            for node in self.all:
                if node.url == url:
                    return node
        raise BadRequest(f"node: must be one of {', '.join(node.url for node in self.all)}")

    def none_open(self) -> PoolError:
        if all(node.fault for node in self.all):
            return self.none_healthy()
        return PoolFull("every healthy node is draining, and grants no new leases")

    def none_healthy(self) -> EngineUnavailable:
        faults = [node.fault for node in self.all if node.fault]
        more = f"; and {len(faults) - 3} more" * (len(faults) > 3)
        return EngineUnavailable(f"no node can take this: {'; '.join(faults[:3])}{more}")


def in_order(nodes: Iterable[Node], image: str) -> list[Node]:
    """Rendezvous hashing: a node that joins or leaves moves no image between two others."""
    return sorted(nodes, key=lambda node: hashlib.sha256(f"{node.url} {image}".encode()).digest())


def normal_url(text: str) -> str:
    if "@" in text:  # The text is left out: it holds a password.
        raise ValueError("a URL holds a password, which /status would show: use --node-token")
    try:
        url = URL(text.strip())
        valid = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        valid = False
    if not valid or url.query_string or url.fragment:
        raise ValueError(f"{text!r} is not a URL such as http://10.0.0.5:18090")
    return str(url).rstrip("/")
