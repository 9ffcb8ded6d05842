"""What the machine offers this user: programs, ids, and a folder."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from pool_protocol.errors import EngineUnavailable

T = TypeVar("T")
PREFIX = Path(sys.prefix, "rootless")
_PACKAGES = "bubblewrap libseccomp skopeo slirp4netns"
INSTALL = f"micromamba create -y -p {PREFIX} -c conda-forge {_PACKAGES}"
PYTHON = (sys.executable, "-I", "-S")
_SWEEP_PAUSE = 0.5
# Most of them wait for a program.
_THREADS = ThreadPoolExecutor(128, "rootless")


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EngineUnavailable(f"the rootless runtime failed: {error}") from error


def find(program: str) -> str:
    search = (str(PREFIX / "bin"), os.environ.get("PATH", ""), os.defpath)
    if found := shutil.which(program, path=os.pathsep.join(search)):
        return os.path.realpath(found) if program == "bwrap" else str(Path(found).absolute())
    raise EngineUnavailable(f"the rootless runtime needs {program}. Install it with: {INSTALL}")


async def run(
    argv: Sequence[object],
    timeout: float,
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.CompletedProcess[bytes]:
    """Not asyncio's own, which forks the whole server while the event loop waits."""
    words, pipe = list(map(str, argv)), subprocess.PIPE
    started: list[subprocess.Popen[bytes]] = []

    def work() -> subprocess.CompletedProcess[bytes]:
        with subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=pipe, env=env, pass_fds=pass_fds
        ) as process:
            started.append(process)
            try:
                output = process.communicate(stdin, timeout)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, *output)

    try:
        return await in_thread(work)
    finally:
        for process in started:
            process.kill()


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip()[-1000:] or f"status {done.returncode}"


class Host:
    """Making one blocks. It raises `EngineUnavailable` if no container could run here."""

    def __init__(self, folder: Path) -> None:
        self.bwrap, self.mount = find("bwrap"), find("mount")
        one_id = (find("unshare"), "--map-root-user", "--mount", "--propagation=unchanged")
        if refusal := _refusal(one_id):
            raise EngineUnavailable(
                f"this user may not make a user namespace ({refusal}). Ask for the sysctl "
                "user.max_user_namespaces above 0, and on Ubuntu for "
                "kernel.apparmor_restrict_unprivileged_userns=0"
            )
        self.why_one_id = _refusal((*one_id, "--map-auto"))
        """Why the user has no subordinate ids. Empty if there are some."""
        self.as_root = one_id if self.why_one_id else (*one_id, "--map-auto")
        """Runs a program as the owner of all that is in the folder, with mounts of its own."""
        # Files are unpacked for one mapping of ids, and are of no use under the other.
        self.folder = _private(folder) / ("one-id" if self.why_one_id else "many-ids")
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o700)
        self.trash = self.folder / "trash"
        self.trash.mkdir(parents=True, exist_ok=True)
        self._sweeping = asyncio.Lock()
        self._sweeper: asyncio.Task[None] | None = None
        # The lock also keeps systemd-tmpfiles from removing old files below it.
        self.in_use = os.open(self.folder, os.O_RDONLY)

    def is_alone(self) -> bool:
        """Whether no other pool uses the folder. Then none can begin to until `share`."""
        try:
            fcntl.flock(self.in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def share(self) -> None:
        fcntl.flock(self.in_use, fcntl.LOCK_SH)

    def discard(self, path: Path) -> None:
        """It is gone at once, and its room comes back with the next sweep."""
        with contextlib.suppress(FileNotFoundError):
            path.rename(self.trash / secrets.token_hex(8))

    def sweep_soon(self) -> None:
        """One `rm` serves all that are discarded meanwhile."""

        async def later() -> None:
            await asyncio.sleep(_SWEEP_PAUSE)
            async with self._sweeping:
                self._sweeper = None
            with contextlib.suppress(EngineUnavailable):
                await self.sweep()

        self._sweeper = self._sweeper or asyncio.create_task(later())

    async def sweep(self) -> None:
        async with self._sweeping:
            while found := await in_thread(lambda: list(self.trash.iterdir())[:1000]):
                if (await run([*self.as_root, "rm", "-rf", "--", *found], 3600)).returncode:
                    return  # Another pool is at it, or the next sweep tries again.

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        with contextlib.suppress(EngineUnavailable):
            await self.sweep()
        os.close(self.in_use)


def _refusal(prefix: Sequence[str]) -> str:
    done = subprocess.run([*prefix, "true"], capture_output=True, timeout=60, check=False)
    return complaint(done).splitlines()[0] if done.returncode else ""


def _private(folder: Path) -> Path:
    """Another user could have made a folder of that name, to choose what our containers run."""
    folder = folder.expanduser().absolute()
    cure = "Name another with --rootless-dir"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if {folder.lstat().st_uid, folder.stat().st_uid} - {0, os.geteuid()}:
            raise EngineUnavailable(f"{folder} belongs to another user. {cure}")
        folder = folder.resolve()
        if set(str(folder)) & set(",:+@[]"):  # They divide the options of mount and skopeo.
            raise EngineUnavailable(f"{folder} has one of , : + @ [ ] in its path. {cure}")
        if folder.stat().st_mode & 0o022:
            raise EngineUnavailable(f"other users may write to {folder}. {cure}, such as one in it")
    except OSError as error:
        raise EngineUnavailable(f"cannot use {folder} ({error.strerror}). {cure}") from None
    return folder
