"""Harbor's task folders, each turned into a row that holds all of it."""

import base64
import tomllib
from collections.abc import Callable
from pathlib import Path

from pool_protocol.errors import TaskError
from pool_protocol.history_tasks import is_about_history
from pool_protocol.packing import MAX_PACKED, pack
from pool_tasks.json_rows import Row

_MARK = "task.toml"
_COMPOSE = ("docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml")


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
    row["history"] = "needed" if is_about_history(folder) else ""
    parts = ["tests", *["solution"] * (folder / "solution/solve.sh").is_file()]
    if (environment / "Dockerfile").exists() or not has_image:
        row["dockerfile"] = _text(folder, "environment/Dockerfile")
        parts += ["environment"] * (not has_image)
    elif any(environment.glob("*")):
        raise ValueError("environment/ has files to upload, and no Dockerfile that copies them")
    room = MAX_PACKED
    for part in parts:
        packed = pack(_within(folder, folder / part), room)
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
