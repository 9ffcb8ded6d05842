"""Harbor's task folders, each turned into a row that holds all of it."""

import base64
import gzip
import io
import tarfile
import tomllib
from collections.abc import Callable
from pathlib import Path

from pool_protocol.errors import TaskError
from pool_tasks.json_rows import Row

MAX_PACKED = 32 << 20
"""For one task. As base64 it then fits a request under the default `--max-body`."""
_MARK = "task.toml"
_COMPOSE = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")
_PROGRAMS = ("./test.sh", "./solve.sh")
_SOME_TIME = 1_600_000_000
"""Every file's, so that equal content packs alike. Zip files cannot hold a time before 1980."""


def task_folders(path: Path) -> list[Path]:
    """The folder itself, or else those in it. Harbor's own downloads lie one level deeper."""
    for pattern in (_MARK, f"*/{_MARK}", f"*/*/{_MARK}"):
        if found := sorted(path.glob(pattern)):
            return [each.parent for each in found]
    return []


def read_folders(folders: list[Path], take: Callable[[Row], None]) -> None:
    for number, folder in enumerate(folders, 1):
        row = {"instance_id": folder.resolve().name, "task_toml": ""}
        try:
            row["task_toml"] = _text(folder, _MARK)
            config = tomllib.loads(row["task_toml"])
        except ValueError as error:
            raise TaskError(f"{folder / _MARK} cannot be read: {error}") from None
        try:
            section = config.get("environment")
            _fill(row, folder, isinstance(section, dict) and bool(section.get("docker_image")))
        except ValueError as problem:  # The other tasks can still be used.
            row["obstacle"] = str(problem)
        take(Row(number, row))


def _fill(row: dict[str, str], folder: Path, has_image: bool) -> None:
    environment = folder / "environment"
    if any((environment / name).exists() for name in _COMPOSE):
        raise ValueError("it is a compose task, and a lease is one container")
    row["problem_statement"] = _text(folder, "instruction.md")
    row["test_sh"] = _text(folder, "tests/test.sh")
    parts = ["tests", *["solution"] * (folder / "solution/solve.sh").is_file()]
    if (environment / "Dockerfile").exists() or not has_image:
        row["dockerfile"] = _text(folder, "environment/Dockerfile")
        parts += ["environment"] * (not has_image)
    elif any(environment.glob("*")):
        raise ValueError("environment/ has files to upload, and no Dockerfile that copies them")
    room = MAX_PACKED
    for part in parts:
        packed = _pack(_within(folder, folder / part), room)
        room -= len(packed)
        row[f"{part}_tar"] = base64.b64encode(packed).decode()


def _text(folder: Path, name: str) -> str:
    if not (path := _within(folder, folder / name)).is_file():
        raise ValueError(f"it has no {name}")
    if path.stat().st_size > MAX_PACKED:
        raise ValueError(f"{name} is larger than {MAX_PACKED >> 20} MiB")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _within(folder: Path, path: Path) -> Path:
    """A stranger's task must not carry off this machine's files."""
    if not (real := path.resolve()).is_relative_to(folder.resolve()):
        raise ValueError(f"{path.relative_to(folder)} is a link that leaves the task's folder")
    return real


def _pack(folder: Path, room: int) -> bytes:
    """Links stay links. Of a file's mode, only whether it is executable is kept."""

    class Bounded(io.BytesIO):
        def write(self, data: object) -> int:
            assert isinstance(data, bytes)
            if self.tell() + len(data) > room:
                raise ValueError(
                    f"with {folder.name}/ its files pack to more than {MAX_PACKED >> 20} MiB: "
                    "put the large ones in an image, and name that as docker_image"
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
