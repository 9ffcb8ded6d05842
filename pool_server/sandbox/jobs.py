"""What the server writes to a channel: the supervisor's program, and each job's request."""

import asyncio
import re
from collections.abc import AsyncIterable, Mapping, Sequence
from dataclasses import dataclass, field

from pool_server.sandbox.lifeline import Lifeline
from pool_server.sandbox.programs import program

# The rest comes on the stream, so that it is not there for `ps` to show or `pkill -f` to match.
# The loop is here, on line 1 and in no function, so that bash's messages are a command's own.
# The pipes are opened anew, so that a mode that one command sets on them goes with it.
_LOOP = (
    'LC_ALL=C read -r -N "$1" __pool_; set +p; eval "$__pool_"; unset __pool_; '
    "while before_a_command; do "
    '(eval "$__pool_runner"; builtin eval "$BASH_EXECUTION_STRING") '
    ">/dev/fd/5 2>/dev/fd/6 5>&- 6>&- 9>&- & after_a_command; done"
)
_LONE_PROGRAM = re.compile(r"(?!time\b)([A-Za-z][\w.+-]*)(?: [^;&|<>()$`\n]*)?", re.ASCII)
_ASKS_ABOUT_ITS_SHELL = re.compile(
    r"\$|\n.|\b(?:source|eval|shopt|logout)\b|(?<![^\s;&|(`])\.\s+[^-\s|]"
)


@dataclass(slots=True)
class Job:
    command: str
    timeout: float
    cwd: str = "/"
    """Empty for the image's working folder."""
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes | AsyncIterable[bytes] | None = None
    user: str | None = None
    login: bool = False
    new_bash: bool = False
    """Otherwise it is a fork of the supervisor, which saves starting a bash."""
    merge: bool = False
    warning: int = 0
    """Seconds between a SIGINT at its timeout and the kill."""
    must_progress: bool = False
    """It is killed once its bytes stop moving, however long its timeout is."""
    lifeline: Lifeline | None = None
    """For a live process. Its owner enforces the timeout."""
    cancelled: asyncio.Event | None = None
    """Once it is set, the job is killed or is never started."""


def needs_a_new_bash(command: str) -> bool:
    """Whether it, or code that it loads, could tell a fork from a new bash.

    A fork has another `$$`, and exits on a failed expansion where bash goes on to the next line.
    """
    return bool(_ASKS_ABOUT_ITS_SHELL.search(command))


def supervisor(bash: str, nonce: str, preamble: str) -> tuple[Sequence[str], bytes]:
    """Its command line, and what to send it first."""
    runner = f"{{ {program('runner')}\n}}"  # As one group, it is parsed before the request.
    rest = program("kill_tree", "attend", "supervisor")
    source = f"{preamble}set -- {word(runner)} {nonce}\n{rest}".encode()
    return (bash, "--norc", "-pc", _LOOP, "bash", str(len(source))), source


def request(job: Job, nonce: str, tag: str) -> bytes:
    env = " ".join(word(f"{name}={value}") for name, value in job.env.items())
    lone = _LONE_PROGRAM.fullmatch(job.command)
    body = (
        f'set -- {env}; __env=("$@"); '  # Written straight into an array, a \1 would be doubled.
        f"__nonce={nonce} __tag={tag} __timeout={max(job.timeout, 0.001):.3f} "
        f"__has_input={job.stdin is not None:d} __login={job.login:d} __merge={job.merge:d} "
        f"__cwd={word(job.cwd)} BASH_EXECUTION_STRING={word(job.command)}; "
        f"__live={nonce if job.lifeline else ''} __warning={job.warning} "
        f"__program={lone[1] if lone else ''}; set -- {' '.join(map(word, job.args))}"
    ).encode(errors="surrogateescape")
    return b"swe-pool%d%010d%s" % (job.new_bash, len(body), body)


def word(text: str) -> str:
    """In double quotes: bash takes quadratic time to join the pieces that `shlex.quote` makes."""
    for special in '\\"$`':
        text = text.replace(special, f"\\{special}")
    return f'"{text}"'
