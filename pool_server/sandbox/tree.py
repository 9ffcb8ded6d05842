"""The task's tree in a container: its base, its diff, and patches to it."""

import asyncio
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from pool_protocol.errors import BadRequest, EngineUnavailable, TooLarge
from pool_server.sandbox.patches import PatchRejected, is_text, prefer_text
from pool_server.sandbox.sandbox import PROGRAM_TIMEOUT, ProgramResult, Sandbox, Wrecked

MAX_DIFF = 48 << 20
DIFF_TIMEOUT = 40
_MAX_BASE = 256 << 20
# The exit statuses of the programs in `shell/`.
_UNFIT, _REJECTED, _BLOBS_LOST = 64, 65, 66


class BlobsLost(Exception):
    """The container no longer has content that the tree had when it was leased."""

    def __init__(self, paths: bytes = b"") -> None:
        self.paths = paths


@dataclass(frozen=True, slots=True)
class Base:
    """The tree as leased. It is the same for every container of an image."""

    top: str
    """The repository's top folder, or nothing where the image has none or no git."""
    archive: bytes
    """What `git.sh` calls a base, or with no `top`, why there is none."""

    def covers(self, cwd: str) -> bool:
        return bool(self.top) and f"{posixpath.normpath(cwd)}/".startswith(f"{self.top}/")

    def to_bytes(self) -> bytes:
        return self.top.encode(errors="surrogateescape") + b"\0" + self.archive

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        top, _, archive = data.partition(b"\0")
        return cls(top.decode(errors="surrogateescape"), archive)


@dataclass(frozen=True, slots=True)
class Applied:
    method: str
    """`exact`, `three-way` or `fuzz`."""
    paths: list[str]


async def capture_base(sandbox: Sandbox, cwd: str) -> Base:
    """Only for a container that nobody has used."""
    done = await sandbox.run_program(
        ["git", "capture_base"], cwd, cwd="", limit=_MAX_BASE, timeout=PROGRAM_TIMEOUT
    )
    if done.status == _UNFIT:
        return Base("", done.message.splitlines()[-1].encode())
    if done.stdout.truncated:
        return Base("", f"cwd: the repository at {cwd} has too many files".encode())
    return Base.from_bytes(_checked(done, "read the tree").stdout.data())


class Tree:
    def __init__(self, sandbox: Sandbox, base: Base, user: str | None = None) -> None:
        if not base.top:
            raise BadRequest(base.archive.decode())
        self._sandbox = sandbox
        self._base = base
        self._user = user
        self.top = base.top

    async def diff(self, lost_blobs: bytes = b"", *, blind: bool = False) -> str:
        """After `BlobsLost`, call again with a pack of them, or `blind` to do without."""
        diff = await self._diff("blind" if blind else "text", lost_blobs)
        if not blind and not await asyncio.to_thread(is_text, diff):
            binary = await self._diff("binary", lost_blobs)
            diff = await asyncio.to_thread(prefer_text, diff, binary)
        return diff.decode(errors="replace")

    async def pack_blobs(self, lost: BlobsLost) -> bytes:
        done = await self._run("pack_blobs", lost.paths, limit=MAX_DIFF)
        if done.stdout.truncated:
            raise lost
        return _checked(done, "read the tree").stdout.data()

    async def apply(self, patch: bytes) -> Applied:
        done = await self._run("apply", patch, limit=MAX_DIFF)
        if done.status == _BLOBS_LOST:
            raise BlobsLost
        if done.status == _REJECTED:
            raise PatchRejected(f"the patch does not apply: {done.message}")
        method, *paths = _split(_checked(done, "apply the patch").stdout.data())
        return Applied(method, sorted(set(filter(None, paths))))

    async def compare(self, paths: list[str]) -> list[tuple[str, str]]:
        """Each file's text as leased and as it is now. A missing file is empty."""
        done = await self._run("compare", _join(paths), limit=MAX_DIFF)
        texts = _split(_checked(done, "read the tree").stdout.data())
        return list(zip(texts[0::2], texts[1::2], strict=False))

    async def revert(self, paths: Iterable[str]) -> None:
        _checked(await self._run("revert", _join(paths)), "leave out the protected files")

    async def write(self, path: str, text: str) -> None:
        content = text.encode(errors="surrogateescape")
        done = await self._sandbox.run_program(
            ["write_file"], f"{self.top}/{path}", stdin=content, user=self._user
        )
        _checked(done, f"write {path}")

    async def _diff(self, form: str, lost_blobs: bytes) -> bytes:
        try:
            # The container enforces the shorter limit, unless it is too broken to.
            async with asyncio.timeout(DIFF_TIMEOUT + 5):
                done = await self._run(
                    "diff", lost_blobs, form, limit=MAX_DIFF, timeout=DIFF_TIMEOUT
                )
        except TimeoutError:
            raise Wrecked(f"the container gave no diff in {DIFF_TIMEOUT} s") from None
        if done.status == _BLOBS_LOST:
            raise BlobsLost(done.stdout.data())
        if done.stdout.truncated:
            raise TooLarge(
                f"the diff is {done.stdout.size >> 20} MiB, past the limit of {MAX_DIFF >> 20}: "
                "remove or ignore the large files"
            )
        if done.status != 0:  # The same tools recorded the base, so they have been broken since.
            raise Wrecked(f"cannot take the diff in the container: {done.message}")
        return done.stdout.data()

    async def _run(
        self,
        name: str,
        data: bytes = b"",
        *args: str,
        limit: int = 1 << 20,
        timeout: float = PROGRAM_TIMEOUT,
    ) -> ProgramResult:
        archive = self._base.archive
        return await self._sandbox.run_program(
            ["git", name],
            str(len(archive)),
            *args,
            stdin=archive + data,
            user=self._user,
            limit=limit,
            timeout=timeout,
        )


def _checked(done: ProgramResult, doing: str) -> ProgramResult:
    if done.status == _UNFIT or ("Permission denied" in done.message and done.status):
        raise BadRequest(f"cannot {doing}: {done.message}")
    if done.status != 0:
        raise EngineUnavailable(f"cannot {doing} in the container: {done.message}")
    return done


def _join(paths: Iterable[str]) -> bytes:
    return "".join(f"{path}\0" for path in paths).encode(errors="surrogateescape")


def _split(data: bytes) -> list[str]:
    return data.decode(errors="surrogateescape").split("\0")[:-1]
