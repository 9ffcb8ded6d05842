"""The state folder and its SQLite file. One thread does all the work, in order."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import structlog

from pool_protocol.errors import PoolError, PoolFull
from pool_protocol.state_home import derived_pool_name
from pool_server.pool import migrations
from pool_server.state_folder import Tenancy, connect

T = TypeVar("T")
log = structlog.get_logger()

FORMAT_VERSION = 2
_LEAST_ROOM = 256 << 10
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE leases (id TEXT PRIMARY KEY, record TEXT NOT NULL, ended_at REAL);
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, digest BLOB NOT NULL, at REAL NOT NULL,
    status INTEGER, packed INTEGER, body BLOB
);
CREATE INDEX calls_with_a_body ON calls (id) WHERE body IS NOT NULL;
CREATE TABLE facts (key TEXT PRIMARY KEY, used_at REAL NOT NULL, value BLOB NOT NULL);
CREATE TABLE images (
    name TEXT PRIMARY KEY, id TEXT NOT NULL, size INTEGER NOT NULL, used_at REAL NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class StateUnavailable(PoolFull):
    """The state folder cannot be written. What needed it has not happened."""


class Store:
    def __init__(self, folder: Path, pool_name: str | None) -> None:
        """Blocks. Raises `PoolError` with a message for the operator."""
        self.folder = folder.expanduser().resolve()
        self._path = self.folder / "state.db"
        self._thread = ThreadPoolExecutor(1, "store")
        try:
            self._tenancy = Tenancy(self.folder)
            self._db = self._connect()
            self._prepare()
            self.pool_name = self._settle_name(pool_name)
        except (OSError, sqlite3.Error) as error:
            raise PoolError(
                f"cannot use the state folder {self.folder}: {error}. Mend it, or name another "
                "with --state-dir"
            ) from error

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` as one transaction."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._transact, work)

    async def execute(self, sql: str, *values: Any) -> Sequence[Any]:
        return await self.run(lambda db: db.execute(sql, values).fetchall())

    async def require_room(self) -> None:
        with contextlib.suppress(OSError):  # A folder that was deleted is about to come back.
            if (await asyncio.to_thread(shutil.disk_usage, self.folder)).free < _LEAST_ROOM:
                raise self._unavailable("its disk is full")

    async def restore_if_deleted(self) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._restore_if_deleted)
        except (sqlite3.Error, OSError) as error:
            raise self._unavailable(error) from error

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._db.close)
        self._thread.shutdown(wait=False)
        self._tenancy.close()

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self._db:
                result = work(self._db)
                if isinstance(result, sqlite3.Cursor):
                    # Freed in another thread, it would reset a statement that this one is reusing.
                    result.close()
                return result
        except (sqlite3.OperationalError, OSError) as error:
            raise self._unavailable(error) from error

    def _unavailable(self, error: Exception | str) -> StateUnavailable:
        return StateUnavailable(
            f"cannot write to the state folder {self.folder} ({error}): free some room there"
        )

    def _connect(self) -> sqlite3.Connection:
        os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))  # It holds leases' variables.
        db = connect(self._path)
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            db.close()
            raise PoolError(
                f"the state folder {self.folder} was written by a newer version of swe-pool "
                f"(format {version}; this one reads {FORMAT_VERSION}): upgrade, or name another "
                "with --state-dir. Nothing was changed"
            )
        return db

    def _prepare(self) -> None:
        # A commit then outlives any process without waiting for the disk. A power cut may lose
        # the last ones, but it takes the containers too.
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute(f"PRAGMA journal_size_limit = {16 << 20}")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self._db.executescript(_SCHEMA)
        elif version == 1:
            with self._db:  # One transaction, so that a crash leaves the old format whole.
                self._db.execute("BEGIN")
                migrations.to_format_2(self._db)
                self._db.execute("PRAGMA user_version = 2")

    def _settle_name(self, wanted: str | None) -> str:
        row = self._db.execute("SELECT value FROM meta WHERE name = 'pool_name'").fetchone()
        stored: str | None = row[0] if row else None
        name = wanted or stored or derived_pool_name(self.folder)
        if name == stored:
            return name
        if self._db.execute("SELECT 1 FROM leases WHERE ended_at IS NULL").fetchone():
            raise PoolError(
                f"the state folder {self.folder} holds leases of the pool {stored}, which the name "
                f"{name} would strand: drop --pool-name, or name another with --state-dir"
            )
        with self._db:
            self._db.execute("REPLACE INTO meta VALUES ('pool_name', ?)", (name,))
        return name

    def _restore_if_deleted(self) -> None:
        """A deleted file can still be read while it is open, so copy it back to its path."""
        self._tenancy.renew()
        if self._path.exists():
            return
        log.error("the state folder was deleted; writing it again", folder=str(self.folder))
        if not (self.folder / "lock").exists():
            old, self._tenancy = self._tenancy, Tenancy(self.folder)
            old.close()
        draft = self._path.with_suffix(".restored")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        self._db.execute("VACUUM INTO ?", (str(draft),))
        self._db.close()
        for suffix in ("-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        draft.rename(self._path)
        self._db = self._connect()
        self._prepare()
