"""A shell whose folder, variables and functions last from one command to the next."""

from pool_server.sandbox.jobs import Job, word
from pool_server.sandbox.output import Capture
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox

_FILE = "/dev/shm/.swe-pool-shell-"


def in_shell(shell: str, command: str) -> str:
    """It is one line, so that bash's messages give the line numbers of `command`."""
    return (
        f"__shell_file={_FILE}{shell}; {_assignment('__shell_command', program('session'))}; "
        f"""builtin eval "$__shell_command"; {_assignment("__shell_command", command)}; """
        "__shell_resume && :; "
        # Not only in the trap, which the command may replace with its own.
        'builtin eval "$__shell_command"; { __shell_save; } 19>&2 2>/dev/null'
    )


async def forget_shell(sandbox: Sandbox, shell: str, user: str | None) -> None:
    job = Job('command -p rm -f -- "$1" "$1".*', 30, args=[_FILE + shell], user=user)
    await sandbox.run(job, Capture(2), Capture(2))


def _assignment(name: str, text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n")
    return f"builtin printf -v {name} %b {word(escaped)}"
