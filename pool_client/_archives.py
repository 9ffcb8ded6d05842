"""A local folder to and from a tar archive. An archive from a container is never trusted."""

import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from pool_protocol.errors import PoolError

_KEPT_MODE = 0o777
"""Without setuid and setgid, which would lend the caller's rights to the container's programs."""


def pack(folder: Path, archive: Path) -> None:
    """The folder itself is no entry, so the one that it is added to keeps its mode."""
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for entry in sorted(folder.iterdir()):
            tar.add(entry, entry.name)


def unpack(archive: IO[bytes], target: Path) -> None:
    """Add the files, folders and links to `target`. No link is ever followed, old or new."""
    target.mkdir(parents=True, exist_ok=True)
    archive.seek(0)
    folders: dict[tuple[str, ...], int] = {}
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            for member in tar:
                if not (parts := _parts(member.name)):
                    continue
                if member.isdir():
                    with _entered(target, parts) as folder:
                        os.fchmod(folder, stat.S_IRWXU)
                    folders[parts] = member.mode
                elif not member.isdev():
                    with _entered(target, parts[:-1]) as folder:
                        _make(tar, member, target, folder, parts[-1])
    except tarfile.TarError as error:
        raise PoolError(f"the container's archive of the folder is unusable: {error}") from None
    for parts in sorted(folders, reverse=True):  # Last and from within, as a mode may lock us out.
        with _entered(target, parts) as folder:
            os.fchmod(folder, folders[parts] & _KEPT_MODE)


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise tarfile.TarError(f"{name[:200]!r} is outside it")
    return path.parts


@contextmanager
def _entered(top: Path, parts: Sequence[str]) -> Iterator[int]:
    """The descriptor of a real folder under `top`, which replaces any file or link in its way."""
    folder = os.open(top, os.O_DIRECTORY)
    try:
        for name in parts:
            with suppress(FileNotFoundError):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _make(tar: tarfile.TarFile, member: tarfile.TarInfo, top: Path, folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)  # Writing into the old one could reach another of its names.
    if member.issym():
        os.symlink(member.linkname, name, dir_fd=folder)
    elif member.islnk():
        *above, first = _parts(member.linkname) or (".",)
        with _entered(top, above) as there:
            os.link(first, name, src_dir_fd=there, dst_dir_fd=folder, follow_symlinks=False)
    elif member.issparse():  # We never ask for one, and it could fill the disk from a few bytes.
        raise tarfile.TarError(f"{member.name[:200]!r} is a sparse file")
    elif content := tar.extractfile(member):
        made = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with os.fdopen(made, "wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fchmod(made, member.mode & _KEPT_MODE)
            with suppress(OverflowError, ValueError):
                os.utime(made, (member.mtime, member.mtime))
