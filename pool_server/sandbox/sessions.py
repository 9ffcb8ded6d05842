"""A shell whose folder, variables and functions last from one command to the next."""

from shlex import quote

from pool_server.sandbox.channel import Job
from pool_server.sandbox.output import Capture
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox

_FILE = "/dev/shm/.swe-pool-shell-"


def in_shell(shell: str, command: str) -> str:
    """It is one line, so that bash's messages give the line numbers of `command`."""
    return (
        f"__shell_file={_FILE}{shell} __shell_command={_on_one_line(command)}; "
        f"builtin eval {_on_one_line(program('session'))}; __shell_resume && :; "
        # Not only in the trap, which the command may replace with its own.
        'builtin eval "$__shell_command"; { __shell_save; } 19>&2 2>/dev/null'
    )


async def forget_shell(sandbox: Sandbox, shell: str, user: str | None) -> None:
    job = Job('command -p rm -f -- "$1" "$1".*', 30, args=[_FILE + shell], user=user)
    await sandbox.run(job, Capture(2), Capture(2))


def _on_one_line(text: str) -> str:
    return quote(text).replace("\n", "'$'\\n''")
