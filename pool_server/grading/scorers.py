"""A few `scorer.py` processes, started when they are first needed."""

import asyncio
import contextlib
import importlib.util
import sys
from asyncio.subprocess import PIPE, Process

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_protocol.verifiers import AnyVerifier, Run, Score
from pool_server.grading.scorer import ScoreRequest, ScoreResult

_PROCESSES = 3
_TIME_LIMIT = 600
# How long to wait for a busy process before paying for the start of another.
_PATIENCE = 3


def require_swebench(needed_for: str) -> None:
    if importlib.util.find_spec("swebench") is None:
        raise BadRequest(
            f"{needed_for} needs the swebench extra on the server: pip install 'swe-pool[swebench]'"
        )


class Scorers:
    def __init__(self) -> None:
        self._processes: set[Process] = set()
        self._idle: asyncio.Queue[Process | None] = asyncio.Queue()
        """None stands for a process that is yet to be started."""
        self._idle.put_nowait(None)
        self._places = 1
        self._parsers_found: set[tuple[str | None, ...]] = set()

    async def check(self, verifier: AnyVerifier) -> None:
        """Refuse a verifier whose parser is missing, before a container is spent on it."""
        if verifier.parser and verifier.parser not in self._parsers_found:
            require_swebench("grading by test lists")
            await self._ask(ScoreRequest(verifier=verifier))
            if len(self._parsers_found) < 1024:
                self._parsers_found.add(verifier.parser)

    async def score(self, verifier: AnyVerifier, run: Run) -> Score:
        if not verifier.parser:
            return await asyncio.to_thread(verifier.score, run)
        score = (await self._ask(ScoreRequest(verifier=verifier, run=run))).score
        assert score
        return score

    async def _ask(self, request: ScoreRequest) -> ScoreResult:
        for _ in range(3):  # Retry: something outside may kill the scorer process.
            process = await self._take()
            try:
                process = process or await self._start()
                result = await _exchange(process, request)
            except BaseException as error:
                self._end(process)
                self._idle.put_nowait(None)
                if isinstance(error, OSError | ValueError | RuntimeError):
                    continue
                raise
            self._idle.put_nowait(process)
            if result.refusal:
                raise BadRequest(result.refusal)
            return result
        raise EngineUnavailable("the process that scores logs keeps failing: see the server's log")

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
            *(sys.executable, "-P", "-X", "utf8", "-m", "pool_server.grading.scorer"),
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


async def _exchange(process: Process, request: ScoreRequest) -> ScoreResult:
    assert process.stdin and process.stdout
    async with asyncio.timeout(_TIME_LIMIT):
        process.stdin.write(request.model_dump_json().encode() + b"\n")
        await process.stdin.drain()
        return ScoreResult.model_validate_json(await process.stdout.readline())
