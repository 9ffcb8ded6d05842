"""The login environment: captured once, then replayed at the start of each command."""

from dataclasses import dataclass
from typing import Self

from pool_protocol.errors import EngineUnavailable
from pool_server.sandbox.channel import KILLED
from pool_server.sandbox.jobs import Job
from pool_server.sandbox.output import Capture
from pool_server.sandbox.programs import program
from pool_server.sandbox.sandbox import Sandbox, StaleLogin

_USUAL_FILES = ("/etc/profile", "/etc/profile.d")
AGENTS_PROFILE_SECONDS = 45


class _NotInstalled(EngineUnavailable):
    pass


@dataclass(frozen=True, slots=True)
class Login:
    files: tuple[str, ...]
    """The profile files whose change puts `script` out of date."""
    script: str

    def to_bytes(self) -> bytes:
        return "\0".join(("\n".join(self.files), self.script, "")).encode(errors="surrogateescape")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        files, script, _ = data.decode(errors="surrogateescape").split("\0")
        return cls(tuple(dict.fromkeys(files.splitlines())), script)


async def capture_login(
    sandbox: Sandbox, user: str | None = None, timeout: float = 120
) -> Login | None:
    """None if the profile hangs or is killed."""
    found = Capture(16 << 20)
    job = Job(program("capture_login"), timeout, user=user, new_bash=True)
    ending = await sandbox.run(job, found, Capture(2))
    if ending.status == KILLED:
        return None
    if found.truncated or found.data().count(b"\0") != 2:
        # The profile exits. Commands still run, so that it can be mended.
        return await bare_login(sandbox, user)
    return Login.from_bytes(found.data())


async def bare_login(sandbox: Sandbox, user: str | None) -> Login:
    """No environment at all, until a profile file changes again."""
    home = Capture(4096)
    await sandbox.run(Job("printf %s ~", 30, user=user), home, Capture(2))
    names = (".bash_profile", ".bash_login", ".profile", ".bashrc")
    return Login((*_USUAL_FILES, *(f"{home.text()}/{name}" for name in names)), "")


async def install_login(sandbox: Sandbox, login: Login, user: str | None = None) -> None:
    done = await sandbox.run_program(["install_login"], login.script, *login.files, user=user)
    if done.status != 0:
        raise _NotInstalled(f"cannot write to /dev/shm in the container: {done.message}")
    if user is None:
        sandbox.login = login


async def rehearse_a_copy(sandbox: Sandbox) -> Login:
    """The login for a copy of a used container, after doing here all that the copy's start will.

    What its agent has broken is then found where the agent gets the blame, and not the engine.
    """
    sandbox.rest()
    try:
        await sandbox.run(Job(":", 5, login=True), Capture(2), Capture(2))
        login = sandbox.login  # Logging in anew can take conda half a second.
    except StaleLogin:
        login = None
    if not isinstance(login, Login):
        login = await capture_login(sandbox, timeout=AGENTS_PROFILE_SECONDS)
        login = login or await bare_login(sandbox, None)
    try:
        await install_login(sandbox, login)
    except _NotInstalled as error:
        raise sandbox.fault(str(error)) from None
    return login
