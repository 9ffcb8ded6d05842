"""Files from the user's copy of a makers' repository. They are read as text, and never run here."""

from functools import lru_cache
from pathlib import Path

from pool_tasks.row import TaskRow


def makers_files(row: TaskRow, repository: str, *paths: str) -> tuple[list[str], str]:
    """The text of each path and no obstacle, or else empty texts and what the user must do."""
    lacking = paths[0]
    for copy in row.library.copies if row.library else ():
        try:
            # A row's id is part of a path, and must not lead to the user's other files.
            if not any(".." in Path(path).parts for path in paths):
                return [_read(copy / path) for path in paths], ""
        except (OSError, UnicodeDecodeError):
            lacking = next((path for path in paths if not (copy / path).is_file()), lacking)
    cure = f"clone github.com/{repository}, and give that folder as one more --tasks"
    return [""] * len(paths), f"it needs its makers' {lacking}: {cure}"


@lru_cache(maxsize=16)
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
