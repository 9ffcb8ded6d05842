"""`swe-pool task new`: runs a commit's tests without its fix and with it, and writes the row."""

import asyncio
import fcntl
import json
import os
import shlex
import tempfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import shorten
from typing import IO, Any

from eval_scripts.commits import Commit, FindTests, Repository, Unfit
from eval_scripts.progress import Progress
from eval_scripts.workers import work_through
from pool_client import BadRequest, Pool
from pool_protocol.verifiers import Outcome, TestLists
from pool_protocol.verifiers.pytest_log import advice
from pool_protocol.wire import Verdict
from pool_tasks import Task, TaskError, TaskSet
from pool_tasks.families import read_task

_QUEUE_SECONDS = 3600
_PASSES = ("PASSED", "XFAIL")
_LIST_OBJECTS = """git --version >/dev/null || exit
[ ! -e .git ] || git cat-file --batch-all-objects --batch-check='%(objectname)'
"""


class TaskFile:
    """JSON lines that one run at a time adds to. Its methods block."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._file = file
        self.ids: frozenset[str] = frozenset()
        if file.seek(0, os.SEEK_END):
            with TaskSet.open(path) as tasks:
                self.ids = frozenset(tasks.ids)
                if tasks.suffix != ".jsonl" or os.pread(file.fileno(), 1, 0) != b"{":
                    raise TaskError(f"{path} is not plain JSON lines. Choose another --out")

    def append(self, row: dict[str, Any]) -> None:
        size = self._file.seek(0, os.SEEK_END)
        gap = b"\n" * bool(size and os.pread(self._file.fileno(), 1, size - 1) != b"\n")
        line = gap + json.dumps(row).encode() + b"\n"
        if self._file.write(line) < len(line):
            self._file.truncate(size)
            raise TaskError(f"there is no room for a row in {self._file.name}")


@contextmanager
def task_file(path: Path) -> Iterator[TaskFile]:
    try:
        with path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield TaskFile(path, file)
    except BlockingIOError:
        raise TaskError(f"another run is adding to {path}") from None
    except OSError as error:
        raise TaskError(f"cannot write to {error.filename or path}: {error.strerror}") from None


@dataclass
class Author:
    repository: Repository
    find_tests: FindTests
    shared: dict[str, Any]
    """The columns that all rows have in common."""
    repeats: int
    out: TaskFile
    counts: Counter[str] = field(default_factory=Counter)

    async def run(self, pool: Pool, commits: Sequence[Commit], workers: int) -> None:
        async def work(commit: Commit) -> None:
            status, detail = "kept", "it is in the file already"
            if self._id(commit) not in self.out.ids:
                try:
                    status, detail = "added", await self._add(pool, commit, in_image)
                except (Unfit, BadRequest) as reason:
                    status, detail = "skipped", " ".join(str(reason).split())[:500]
            self.counts[status] += 1
            subject = shorten(commit.message.partition("\n")[0], 50, placeholder="...")
            progress.advance(f"{commit.id[:8]} {subject}", status, f"({detail})")

        async with pool:
            in_image = await self._objects_in_the_image(pool)
            with Progress(len(commits)) as progress:
                await work_through(deque(commits), workers, work)

    def _id(self, commit: Commit) -> str:
        return f"{self.shared['repo'].replace('/', '__')}-{commit.id[:12]}"

    async def _objects_in_the_image(self, pool: Pool) -> set[str]:
        given = {name: self.shared.get(name) for name in ("image", "cwd", "setup")}
        given["prepare"] = f"mkdir -p {shlex.quote(self.shared['cwd'])}"
        async with pool.lease(**given, hide_future=False, wait=_QUEUE_SECONDS) as box:
            if (listed := await box.exec(f"exec >/tmp/objects\n{_LIST_OBJECTS}")).returncode:
                raise TaskError(f"git does not work in {given['image']}: {listed.output[-500:]}")
            return set((await box.read_file("/tmp/objects")).decode().split())

    async def _add(self, pool: Pool, commit: Commit, in_image: set[str]) -> str:
        fix, tests = await asyncio.to_thread(self.repository.split, commit, self.find_tests)
        parent = commit.parents[0]
        row = {
            "instance_id": self._id(commit),
            **self.shared,
            "problem_statement": commit.message,
            "base_commit": parent,
            "patch": fix,
            "test_patch": tests,
            "hide_future": True,  # So also while the tests run.
            "prepare": await asyncio.to_thread(
                self.repository.checkout_script, parent, self.shared["cwd"], in_image
            ),
        }
        lists, flaky = await self._lists(pool, await asyncio.to_thread(read_task, row))
        row |= lists
        task = await asyncio.to_thread(read_task, row)
        if not (gold := await pool.evaluate(fix, task=task, wait=_QUEUE_SECONDS)).resolved:
            failed = [name for _, each in gold.tests or () for name in each.failure]
            why = gold.error or ", ".join([*failed[:3], *gold.warnings])
            raise Unfit(f"its own fix is graded {gold.outcome}: {why}")
        await asyncio.to_thread(self.out.append, row | {"flaky_tests": flaky})
        sizes = [f"{len(names)} {name}" for name, names in lists.items()]
        return ", ".join(sizes + [f"{len(flaky)} flaky dropped"] * bool(flaky))

    async def _lists(self, pool: Pool, task: Task) -> tuple[dict[str, list[str]], list[str]]:
        """A test is listed only if it did the same in every run of each side."""
        before: list[set[str]] = []
        after: list[set[str]] = []
        for _ in range(self.repeats):
            after.append(await self._passing(pool, task, task.patch))
            before.append(await self._passing(pool, task, ""))
            fixed = set.intersection(*after) - set.union(*before)
            if not fixed:
                raise Unfit(
                    "no test fails before it and passes after it"
                    if len(after) == 1
                    else "the tests that it seems to fix are flaky"
                )
        flaky = {t for runs in (before, after) for t in set.union(*runs) - set.intersection(*runs)}
        kept = set.intersection(*before, *after)
        return {"FAIL_TO_PASS": sorted(fixed), "PASS_TO_PASS": sorted(kept)}, sorted(flaky)

    async def _passing(self, pool: Pool, task: Task, patch: str) -> set[str]:
        verdict = await pool.evaluate(
            patch, task=task, allow_empty_patch=True, confirm=False, wait=_QUEUE_SECONDS
        )
        side = "with the fix" if patch else "without the fix"
        if verdict.outcome not in (Outcome.RESOLVED, Outcome.TESTS_FAILED):
            said = "" if verdict.output == verdict.error else f": {_last_words(verdict)}"
            raise Unfit(f"{side}, {verdict.error}{said}")
        log = await pool.evaluation_log(verdict.evaluation_id)
        passing = await asyncio.to_thread(self._read, log, task)
        if patch and not passing:
            raise Unfit(f"no test passes {side}{advice(log) or f': {_last_words(verdict)}'}")
        return passing

    def _read(self, log: str, task: Task) -> set[str]:
        from pool_protocol.verifiers.swebench_rule import statuses_in

        lists = TestLists(eval_script=task.eval_script, log_parser=self.shared.get("log_parser"))
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(log)
            file.flush()
            statuses = statuses_in(Path(file.name), lists)
        return {name for name, status in statuses.items() if status in _PASSES}


def _last_words(verdict: Verdict) -> str:
    lines = (line.strip("=!_ ") for line in verdict.output.splitlines() if line[:1] != "+")
    return " | ".join([*filter(None, lines)][-3:]) or "it printed nothing"
