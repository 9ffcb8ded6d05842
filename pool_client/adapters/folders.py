"""Frameworks that were written for Docker count on it to make their working folder."""

from typing import Any

from pool_client import IMAGES_FOLDER, BadRequest, Box, Pool


async def open_in_folder(pool: Pool, /, *, cwd: str, **options: Any) -> Box:
    """As `Pool.open`, and `cwd` is made if the image lacks it, as by `docker run -w`."""
    box = await pool.open(cwd=cwd, **options)
    if cwd == IMAGES_FOLDER:
        return box
    try:
        for user in (None, "0"):  # Mostly it is there, and root is not needed.
            made = await box.exec(["mkdir", "-p", "--", cwd], cwd="/", user=user)
            if not made.returncode:
                return box
        raise BadRequest(f"cwd: {made.output.strip()}")
    except BaseException:
        await box.close()
        raise
