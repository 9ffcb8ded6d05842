"""A run's output folder: a journal of results that survives any kill, logs, and reports."""

import fcntl
import hashlib
import json
import os
import re
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from eval_scripts.jobs import Job, Result, digest
from pool_tasks import TaskError

FORMAT = "swe-pool-results"
VERSION = 1


class OutFolder:
    """Held by one run at a time. Its methods block, and may be called from any thread."""

    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self._name = path / "results.jsonl"
        self._header = {"format": FORMAT, "version": VERSION, "command": command}
        self._offsets: dict[tuple[str, str, str], int] = {}
        self._graded: dict[tuple[str, str, str], str] = {}
        """The id of the image that each verdict was given on."""
        self.pool_digest = ""
        """Of the pool's defaults, which until the pool is asked are those of the last result."""
        self._lock = threading.Lock()
        with self._writing():
            path.mkdir(parents=True, exist_ok=True)
            self._journal = self._name.open("a+b")
            try:
                self._claim()
                self._load()
            except BaseException:
                self.close()
                raise

    def has_verdict(self, job: Job) -> bool:
        return self._key(job) in self._graded

    def forget_unless_on(self, job: Job, image_ids: Container[str]) -> None:
        """Drop a verdict that was given on an image which its name no longer stands for."""
        if (graded_on := self._graded.get(key := self._key(job))) and graded_on not in image_ids:
            del self._graded[key], self._offsets[key]

    def stored(self) -> list[tuple[str, str, str]]:
        """The id, trial and whole fingerprint of every result."""
        return list(self._offsets)

    def result(self, job: Job) -> Result | None:
        return self.read(self._key(job))

    def read(self, key: tuple[str, str, str]) -> Result | None:
        with self._lock:
            if (offset := self._offsets.get(key)) is None:
                return None
            self._journal.seek(offset)
            return Result.model_validate_json(self._journal.readline())

    def record(self, result: Result, log: str | None) -> None:
        """Store a result for good. Its log goes first, so that no result names a missing log."""
        result.fingerprint = self.pool_digest + result.fingerprint
        if log is not None:
            folder = _file_name(result.instance_id)
            result.log = f"logs/{folder}/{result.trial}.{digest(result.fingerprint)[:12]}.log"
            with self.replacing(result.log) as draft:
                draft.write_bytes(log.encode(errors="replace"))
        with self._lock, self._writing():
            self._index(result, self._append(result.model_dump_json().encode()))

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """Give a path to write to, which then takes the name: a reader never sees half a file."""
        path = self.path / name
        draft = path.with_name(f".{path.name}.part")
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield draft
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def discard(self, *names: str) -> None:
        """Remove an earlier run's reports, which a killed run would leave looking current."""
        with self._writing():
            for name in names:
                (self.path / name).unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _claim(self) -> None:
        try:
            fcntl.flock(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TaskError(
                f"another run is writing to {self.path}. Wait for it, or choose another --out"
            ) from None

    def _load(self) -> None:
        header = json.dumps(self._header).encode()
        self._journal.seek(0)
        first = self._journal.readline(4096)
        if header.startswith(first):  # New, or killed while its header was written.
            self._journal.truncate(0)
            self._append(header)
            return
        self._check_header(first)
        offset = len(first)
        for number, line in enumerate(self._journal, start=2):
            if not line.endswith(b"\n"):  # Killed in the middle of this result.
                self._journal.truncate(offset)
                break
            try:
                if line.strip():
                    self._index(Result.model_validate_json(line), offset)
            except ValidationError:
                raise TaskError(
                    f"{self._name}, line {number}: not a result. "
                    "Delete the line, and its task is graded again"
                ) from None
            offset += len(line)

    def _check_header(self, line: bytes) -> None:
        try:
            found = json.loads(line)
        except ValueError:
            found = None
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            problem = "was not written by swe-pool"
        elif found.get("version") != VERSION:
            problem = f"has format {found.get('version')}, and this swe-pool reads {VERSION}"
        elif found.get("command") != self._header["command"]:
            problem = f"holds the results of `swe-pool {found.get('command')}`"
        else:
            return
        raise TaskError(f"{self._name} {problem}. Choose another --out")

    def _append(self, line: bytes) -> int:
        offset = self._journal.seek(0, os.SEEK_END)
        self._journal.write(line + b"\n")
        self._journal.flush()
        os.fsync(self._journal.fileno())
        return offset

    def _index(self, result: Result, offset: int) -> None:
        key = result.instance_id, result.trial, result.fingerprint
        self._offsets[key], self.pool_digest = offset, result.fingerprint[:-32]
        self._graded.pop(key, None)
        if result.verdict is not None:
            self._graded[key] = result.verdict.image_id

    def _key(self, job: Job) -> tuple[str, str, str]:
        return job.instance_id, job.trial, self.pool_digest + job.fingerprint

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TaskError(f"cannot write to {self.path}: {error.strerror or error}") from None


def _file_name(instance_id: str) -> str:
    """The id itself where that is a safe name, else a name that is safe and still its own."""
    safe = re.sub(r"^[.-]|[^A-Za-z0-9._-]", "_", instance_id)[:120]
    if safe == instance_id:
        return safe
    return f"{safe}~{hashlib.sha256(instance_id.encode()).hexdigest()[:12]}"
