"""Runs a parser that came with a task, in a container that no patch has touched.

In the tests' container, the patch's code could replace the parser, its Python or its result.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from pool_protocol.errors import BadRequest
from pool_protocol.verifiers import Run
from pool_protocol.verifiers.log import streams
from pool_server.grading.source import Workplace
from pool_server.sandbox.files import write_file
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture

_FOLDER = "/tmp/parser"
_COMMAND = "python3 -X utf8 parser.py stdout stderr report >&2 && cat report"
_NO_SUCH_COMMAND = 127
_TIME_LIMIT = 600
_LONGEST_REPORT = 32 << 20
_CHUNK = 1 << 20


async def parse(files: Mapping[str, str], run: Run, place: Workplace) -> Run:
    """The run, with the parser's report or the reason that there is none."""
    sandbox = place.sandbox
    for name, text in files.items():
        await write_file(sandbox, f"{_FOLDER}/{name}", text.encode())
    spans = await asyncio.to_thread(streams, run.log)
    for name, span in zip(("stdout", "stderr"), spans, strict=True):
        await write_file(sandbox, f"{_FOLDER}/{name}", _chunks(run.log, span))
    report, complaint = Capture(_LONGEST_REPORT), Capture(2000)
    ending = await sandbox.run(Job(_COMMAND, _TIME_LIMIT, _FOLDER), report, complaint)
    if ending.status == 0:
        return run.model_copy(update={"report": report.text()})
    await sandbox.prove_alive()
    if ending.status == _NO_SUCH_COMMAND:
        raise BadRequest("the task's parser needs python3, which the pool's --parser-image lacks")
    if ending.timed_out:
        await place.vouch_for_a_timeout()
    why = f"it passed its {_TIME_LIMIT} s" if ending.timed_out else complaint.text().strip()
    return run.model_copy(update={"parser_error": why})


async def _chunks(path: Path, span: slice) -> AsyncIterator[bytes]:
    def read(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read(min(_CHUNK, span.stop - start))

    for start in range(span.start, span.stop, _CHUNK):
        yield await asyncio.to_thread(read, start)
