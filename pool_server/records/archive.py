"""The file of records, and its bounds. Every method blocks, and one thread calls them all."""

import contextlib
import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import structlog

from pool_protocol.errors import PoolError
from pool_server.state_folder import connect

log = structlog.get_logger()
_STEPS = ("schema.sql", "to_format_2.sql")
"""Each makes the next format, in one transaction."""
FORMAT_VERSION = len(_STEPS)
_RESERVE = 32 << 20
"""Add no records below this much free disk: leases and verdicts need it more."""


class Archive:
    def __init__(self, folder: Path, ttl: float, budget: int) -> None:
        self._path = folder / "records.db"
        self._ttl = ttl
        self._budget = budget
        self._db: sqlite3.Connection | None = None

    @contextlib.contextmanager
    def transaction(self, *, adding: bool = False) -> Iterator[sqlite3.Connection]:
        """Raises `OSError` or `sqlite3.Error`, after which the next one tries afresh."""
        if adding and shutil.disk_usage(self._path.parent).free < _RESERVE:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        try:
            if self._db is None or not self._path.exists():
                self.close()
                self._db = self._open()
            with self._db:
                yield self._db
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.close()
                aside = self._path.replace(self._path.with_suffix(".damaged"))
                log.error("the records were damaged; starting new ones", kept_as=str(aside))
            raise

    def prune(self, now: float) -> None:
        with self.transaction() as db:
            _forget_until(db, now - self._ttl)
            while _size(db) > self._budget and _forget_oldest(db):
                pass
        # A script, because `execute` would take only the first step, which frees one page.
        db.executescript("PRAGMA incremental_vacuum")

    def is_over_budget(self) -> bool:
        return self._db is not None and _size(self._db) > self._budget

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    def _open(self) -> sqlite3.Connection:
        if not self._path.exists():
            for suffix in ("-wal", "-shm"):  # Those of a deleted file would spoil the new one.
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        with contextlib.ExitStack() as on_failure:
            db = on_failure.enter_context(contextlib.closing(connect(self._path)))
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise PoolError(
                    f"{self._path} was written by a newer version of swe-pool (format {version}; "
                    f"this one reads {FORMAT_VERSION}): upgrade, or move that file away. "
                    "Nothing was changed"
                )
            db.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                f"PRAGMA journal_size_limit = {8 << 20}"
            )
            for made, name in enumerate(_STEPS[version:], version + 1):
                step = files(__package__).joinpath(name).read_text()
                db.executescript(f"BEGIN;\n{step} PRAGMA user_version = {made}; COMMIT")
            on_failure.pop_all()
        db.row_factory = sqlite3.Row
        return db


def _size(db: sqlite3.Connection) -> int:
    size: int = db.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()[0]
    return size


def _forget_until(db: sqlite3.Connection, time: float) -> None:
    db.execute("DELETE FROM leases WHERE ended_at <= ?", (time,))
    db.execute("DELETE FROM evaluations WHERE at <= ?", (time,))
    db.execute("DELETE FROM refusals WHERE at <= ?", (time,))


def _forget_oldest(db: sqlite3.Connection) -> bool:
    """What has ended goes first. An open lease loses its details, but stays in the list."""
    (time,) = db.execute(
        "SELECT max(at) FROM (SELECT ended_at AS at FROM leases WHERE ended_at IS NOT NULL "
        "UNION ALL SELECT at FROM evaluations UNION ALL SELECT at FROM refusals "
        "ORDER BY at LIMIT 4)"
    ).fetchone()
    if time is not None:
        _forget_until(db, time)
        return True
    oldest = "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} ORDER BY rowid LIMIT {1})"
    return any(
        db.execute(oldest.format(*each)).rowcount for each in (("events", 32), ("patches", 1))
    )
