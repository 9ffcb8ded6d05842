"""Scores runs in a process of its own, a request and a reply a line.

Parsing a large log would hold the server's interpreter lock.
"""

import importlib.util
import signal
import sys

from pydantic import BaseModel

from pool_protocol.errors import BadRequest
from pool_protocol.verifiers import AnyVerifier, Run, Score

_CPU_SECONDS = 60
"""Some parsers are quadratic in what a patch prints. Past this, the log cannot be read."""


class ScoreRequest(BaseModel):
    verifier: AnyVerifier
    run: Run | None = None
    """With none, it only asks whether the verifier has its parser."""


class ScoreResult(BaseModel):
    score: Score | None = None
    refusal: str = ""


def _answer(request: ScoreRequest) -> ScoreResult:
    try:
        if request.run:
            return ScoreResult(score=request.verifier.score(request.run))
        request.verifier.check_parser()
    except BadRequest as error:
        return ScoreResult(refusal=str(error))
    return ScoreResult()


def _give_up(*_: object) -> None:
    raise RuntimeError(f"it took over {_CPU_SECONDS} s")


if __name__ == "__main__":
    # These two `__init__` files take seconds to load Modal and more, which grading never uses.
    for name in ("swebench", "swebench.harness"):
        if spec := importlib.util.find_spec(name):
            sys.modules[name] = importlib.util.module_from_spec(spec)
    replies, sys.stdout = sys.stdout, sys.stderr  # Some parsers print.
    signal.signal(signal.SIGVTALRM, _give_up)
    for line in sys.stdin:  # It ends with the server, however that dies.
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
        result = _answer(ScoreRequest.model_validate_json(line))
        print(result.model_dump_json(), file=replies, flush=True)
