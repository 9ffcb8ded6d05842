"""A few `official.py` processes, started when they are first needed."""

import asyncio
import contextlib
import importlib.util
import sys
from asyncio.subprocess import PIPE, Process

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_server.grading.lists import Answer, Question, TestLists

_PROCESSES = 3
_TIME_LIMIT = 600
# How long to wait for a busy process before paying for the start of another.
_PATIENCE = 3


def require_swebench(needed_for: str) -> None:
    if importlib.util.find_spec("swebench") is None:
        raise BadRequest(
            f"{needed_for} needs the swebench extra on the server: pip install 'swe-pool[swebench]'"
        )


class Graders:
    def __init__(self) -> None:
        self._processes: set[Process] = set()
        self._idle: asyncio.Queue[Process | None] = asyncio.Queue()
        """None stands for a process that is yet to be started."""
        self._idle.put_nowait(None)
        self._places = 1
        self._parsers_found: set[tuple[str | None, ...]] = set()

    async def check_parser(self, lists: TestLists) -> None:
        choice = (lists.log_parser, lists.repo, lists.version)
        if choice not in self._parsers_found:
            bare = lists.model_copy(update={"fail_to_pass": [], "pass_to_pass": []})
            await self.ask(Question(lists=bare))
            if len(self._parsers_found) < 1024:
                self._parsers_found.add(choice)

    async def ask(self, question: Question) -> Answer:
        for _ in range(3):  # Launch scripts begin with `pkill -9 python`.
            process = await self._take()
            try:
                process = process or await self._start()
                answer = await _exchange(process, question)
            except BaseException as error:
                self._end(process)
                self._idle.put_nowait(None)
                if isinstance(error, OSError | ValueError | RuntimeError):
                    continue
                raise
            self._idle.put_nowait(process)
            if answer.refusal:
                raise BadRequest(answer.refusal)
            return answer
        raise EngineUnavailable("the swebench grader keeps failing: see the server's log")

    async def close(self) -> None:
        for process in list(self._processes):
            self._end(process)
            await process.wait()

    async def _take(self) -> Process | None:
        try:
            async with asyncio.timeout(_PATIENCE):
                return await self._idle.get()
        except TimeoutError:
            if self._places < _PROCESSES:
                self._places += 1
                return None
        return await self._idle.get()

    async def _start(self) -> Process:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-X", "utf8", "-m", "pool_server.grading.official"),
            stdin=PIPE,
            stdout=PIPE,
            limit=128 << 20,
            start_new_session=True,  # Ctrl-C is for the server, which lets evaluations finish.
        )
        self._processes.add(process)
        return process

    def _end(self, process: Process | None) -> None:
        if process:
            self._processes.discard(process)
            with contextlib.suppress(ProcessLookupError):
                process.kill()


async def _exchange(process: Process, question: Question) -> Answer:
    assert process.stdin and process.stdout
    async with asyncio.timeout(_TIME_LIMIT):
        process.stdin.write(question.model_dump_json().encode() + b"\n")
        await process.stdin.drain()
        return Answer.model_validate_json(await process.stdout.readline())
