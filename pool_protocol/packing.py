"""A folder as it travels in a request. Equal content always packs to equal bytes."""

import base64
import gzip
import io
import os
import tarfile
from pathlib import Path

from pool_protocol.task import Build

MAX_PACKED = 32 << 20
"""For one task. As base64 it then fits a request under the default `--max-body`."""
_PROGRAMS = ("./test.sh", "./solve.sh")
_SOME_TIME = 1_600_000_000
"""Every file's, so that equal content packs alike. Zip files cannot hold a time before 1980."""


def build_of(folder: str | os.PathLike[str], timeout: float = 600) -> Build:
    """A folder with a Dockerfile, for `pool.lease(build=...)`. It blocks while it reads."""
    if not Path(folder, "Dockerfile").is_file():
        raise ValueError(f"{folder} has no Dockerfile")
    packed = pack(Path(folder).resolve(), MAX_PACKED)
    return Build(context=base64.b64encode(packed).decode(), timeout=timeout)


def pack(folder: Path, room: int) -> bytes:
    """Links stay links. Of a file's mode, only whether it is executable is kept."""

    class Bounded(io.BytesIO):
        def write(self, data: object) -> int:
            assert isinstance(data, bytes)
            if self.tell() + len(data) > room:
                raise ValueError(
                    f"with {folder.name}/ its files pack to more than {MAX_PACKED >> 20} MiB: "
                    "put the large ones in an image, and name that image"
                )
            return super().write(data)

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.mode = 0o755 if entry.mode & 0o100 or entry.name in _PROGRAMS else 0o644
        entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = _SOME_TIME, 0, 0, "", ""
        return entry

    packed = Bounded()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as archive,
    ):
        archive.add(folder, ".", filter=plain)
    return packed.getvalue()
