"""Puts the probe in a container, and reads its records."""

import asyncio
import io
import posixpath
import secrets
import string
import tarfile
from collections.abc import Iterable
from importlib.resources import files

from pool_protocol.errors import EngineUnavailable
from pool_protocol.verifiers import Verifier
from pool_server.grading.confirm.expectations import hidden_lines
from pool_server.grading.confirm.observation import Observation
from pool_server.sandbox.sandbox import Sandbox

_MAX_RECORDS = 64 << 20
_SOURCES = {
    path.name: path.read_text(encoding="utf-8")
    for path in files(__package__).joinpath("probe").iterdir()
    if path.name.endswith(".py")
}


def _random_name() -> str:
    length = 8 + secrets.randbelow(8)
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(length))


class Probe:
    """For one run. Its package, its canary and its variable have names that no patch can know."""

    def __init__(self, sandbox: Sandbox, user: str | None) -> None:
        self._sandbox, self._user = sandbox, user
        self._package, self._canary = _random_name(), f"test_{_random_name()}"
        self._folder = ""

    async def install(self, top: str, patched: Iterable[str], verifier: Verifier) -> None:
        """Call it once the patch is applied: what is written later is the script's doing."""
        archive = await asyncio.to_thread(self._archive, top, patched, verifier)
        done = await self._sandbox.run_program(
            ["install_probe"], self._package, top, stdin=archive, user=self._user
        )
        if done.status != 0:
            raise EngineUnavailable(f"cannot put the probe in the container: {done.message}")
        self._folder = done.stdout.text()

    async def read(self) -> Observation:
        done = await self._sandbox.run_program(
            ["read_file"], f"{self._folder}/records", user=self._user, limit=_MAX_RECORDS
        )
        return await asyncio.to_thread(Observation.parse, done.stdout.data(), self._canary)

    def _archive(self, top: str, patched: Iterable[str], verifier: Verifier) -> bytes:
        hidden = hidden_lines(verifier)
        settings = {
            "CANARY": self._canary,
            "INSIDE_A_TEST": _random_name().upper(),
            "PATCHED": {posixpath.join(top, path) for path in patched},
            "HIDDEN": {posixpath.join(top, path): lines for path, lines in hidden.items()},
        }
        sources = _SOURCES | {
            "canary.py": _SOURCES["canary.py"].replace("test_CANARY", self._canary),
            "settings.py": "".join(f"{name} = {value!a}\n" for name, value in settings.items()),
        }
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, text in sources.items():
                member = tarfile.TarInfo(f"{self._package}/{name}")
                member.size = len(data := text.encode())
                archive.addfile(member, io.BytesIO(data))
        return buffer.getvalue()
