"""Sessions: one caller's episodes, one after another, under a name that outlives their leases."""

import asyncio
import contextlib
import hmac
import re
import secrets
import sqlite3
import time
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web
from pydantic import BaseModel

from pool_protocol.errors import LeaseNotFound
from pool_protocol.openenv import SweState
from pool_server.background import Background
from pool_server.pool.pool import NodePool
from pool_server.pool.store import StateUnavailable
from pool_server.pool.terms import Phase

_TABLE = "CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, record TEXT NOT NULL)"
_OUR_NAME = re.compile(r"(?P<prefix>.*)(?P<id>[0-9a-f]{24})\.(?P<secret>[\w-]*)", re.ASCII)
_IDLE_SECONDS = 3600
_MOST_IDLE = 10_000


class Record(BaseModel):
    """All of a session that outlives the server. A stored format: only add to it."""

    version: Literal[1] = 1
    id: str = ""
    """The id of its first lease, by which a gateway finds this pool. Empty before that."""
    secret: str = ""
    """Empty for a session that is one socket, which nobody else can name."""
    alias: str = ""
    """A name that the caller chose. It is no secret, so it counts only beside the pool's token."""
    state: SweState = SweState()
    submitted: str | None = None
    """A patch whose grading has begun and given no verdict yet."""
    ttl: float | None = None
    run: str | None = None
    group: str | None = None
    labels: dict[str, str] | None = None
    """These four are those of its last lease."""


@dataclass(eq=False)
class Session:
    record: Record = field(default_factory=Record)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    sockets: int = 0
    used_at: float = field(default_factory=time.monotonic)
    closed: bool = False

    def name(self, as_sent: str | None) -> str:
        """Its `session_id`, with whatever a gateway has put before the one that was sent."""
        sent = _OUR_NAME.fullmatch(as_sent or "")
        return f"{sent['prefix'] if sent else ''}{self.record.id}.{self.record.secret}"


class Sessions:
    def __init__(self, pool: NodePool) -> None:
        self._pool = pool
        self._background = Background()
        self._known: dict[str, Session] = {}
        self._aliased: dict[str, Session] = {}

    async def start(self) -> None:
        def read(db: sqlite3.Connection) -> list[tuple[str]]:
            db.execute(_TABLE)
            return db.execute("SELECT record FROM sessions").fetchall()

        with contextlib.suppress(StateUnavailable):
            for (text,) in await self._pool.store.run(read):
                session = Session(Record.model_validate_json(text))
                self._note(session)
                if not session.record.secret:  # Its socket died with the last server.
                    self.close(session)
        self._background.every(30, self._prune)

    async def stop(self) -> None:
        await self._background.stop()

    def new(self, name: str | None) -> Session:
        """A session with a secret. `find` knows it only after its first `save`."""
        alias = "" if not name or _OUR_NAME.fullmatch(name) else name
        return Session(Record(secret=secrets.token_urlsafe(24), alias=alias))

    def find(self, name: str, *, by_alias: bool = True) -> Session:
        session = self._aliased.get(name) if by_alias else None
        if (parts := _OUR_NAME.fullmatch(name)) and (named := self._known.get(parts["id"])):
            secret = named.record.secret
            session = named if secret and hmac.compare_digest(secret, parts["secret"]) else None
        if session is None:
            raise LeaseNotFound(
                "session_id: this pool has no such session. Send the one that a reset returned, "
                "or reset again"
            )
        session.used_at = time.monotonic()
        return session

    async def save(self, session: Session) -> None:
        record = session.record
        if session.closed:
            return
        self._note(session)
        row = (record.id, record.model_dump_json())

        def write(db: sqlite3.Connection) -> None:
            db.execute(_TABLE)  # The state folder may have been full at the start.
            db.execute("REPLACE INTO sessions VALUES (?, ?)", row)

        await self._pool.store.run(write)

    def release(self, session: Session) -> None:
        """End its lease, if it has one."""
        leases = self._pool.leases
        if lease := leases.open.get(session.record.state.lease_id or ""):
            leases.enter(lease, Phase.CLOSED)

    def close(self, session: Session) -> None:
        session.closed = True
        self.release(session)
        if self._aliased.get(session.record.alias) is session:
            del self._aliased[session.record.alias]
        if self._known.pop(session.record.id, None):
            forget = "DELETE FROM sessions WHERE id = ?"
            self._background.spawn(self._pool.store.execute(forget, session.record.id))

    def _note(self, session: Session) -> None:
        self._known[session.record.id], session.used_at = session, time.monotonic()
        if session.record.alias:
            self._aliased[session.record.alias] = session

    async def _prune(self) -> None:
        """A session with no lease is kept for a while, for its state and its next reset."""
        idle = [
            session
            for session in self._known.values()
            if not (session.sockets or session.turn.locked())
            and session.record.state.lease_id not in self._pool.leases.open
        ]
        idle.sort(key=lambda session: -session.used_at)
        for place, session in enumerate(idle):
            if place >= _MOST_IDLE or time.monotonic() - session.used_at > _IDLE_SECONDS:
                self.close(session)


SESSIONS = web.AppKey("openenv_sessions", Sessions)
