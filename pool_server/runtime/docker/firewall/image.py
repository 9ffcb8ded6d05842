"""The helper's image: the server's own Python, so that no registry is needed."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path

import docker
import docker.errors

from pool_server.runtime.docker.engine import Engine, Lane
from pool_server.runtime.docker.images import HELPER_REPOSITORY, DockerImages

PULLED = "docker.io/library/python:3.13-alpine"
"""For an engine that cannot run the server's Python, as when the server is on macOS."""
PROGRAM = files(__package__).joinpath("program.py").read_text()
PYTHON = ("python3", "-ISBXutf8", "-c")

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_LIST_MODULES = """
import json, sys
exec(sys.stdin.read(), {"__name__": "program"})
modules = list(sys.modules.values())
print(json.dumps([getattr(m, key, None) for m in modules for key in ("__file__", "__cached__")]))
"""


async def provide(engine: Engine, images: DockerImages, architecture: str) -> str:
    """The name of an image on the engine in which `PYTHON` runs."""
    alike = _ARCHITECTURES.get(architecture, architecture) == platform.machine()
    if sys.platform == "linux" and alike and (name := await engine.call(Lane.IMAGES, _import)):
        return name
    if not await images.inspect(PULLED):
        await images.pull(PULLED)
    return PULLED


def _import(api: docker.APIClient) -> str | None:
    try:
        tag, paths, links = _contents()
    except (OSError, subprocess.SubprocessError):  # Such as a machine with no ldd.
        return None
    name = f"{HELPER_REPOSITORY}:{tag}"
    try:
        api.inspect_image(name)
    except docker.errors.NotFound:
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                for path in paths:
                    archive.add(path, recursive=False, filter=_for_everyone)
                for link, target in links.items():
                    entry = tarfile.TarInfo(link.lstrip("/"))
                    entry.type, entry.linkname = tarfile.SYMTYPE, target
                    archive.addfile(entry)
            file.seek(0)
            api.import_image_from_data(file, name)  # Podman 4 ignores a tag that is given apart.
    return name


@cache
def _contents() -> tuple[str, list[str], dict[str, str]]:
    """A tag, the files, and links to them. Each file keeps its path, where Python looks for it."""
    python = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
    listed = json.loads(_output(python, *PYTHON[1:], _LIST_MODULES, stdin=PROGRAM, check=True))
    modules = {path for path in listed if path and Path(path).is_file()}
    ldd = shutil.which("ldd") or "/usr/bin/ldd"
    # ldd fails on a static program, which needs no library.
    listing = _output(ldd, python, *(path for path in modules if path.endswith(".so")))
    loaded = (path for line in listing.splitlines() if "(0x" in line for path in _paths_in(line))
    libraries = set(map(os.path.normpath, loaded))
    paths = sorted({python, *modules, *libraries})
    # The image has no ld.so.cache and no LD_LIBRARY_PATH, so the loader looks only in these.
    links = {
        f"{place}/{Path(each).name}": each for each in libraries for place in ("/lib", "/lib64")
    }
    links["/usr/bin/python3"] = python
    stamps = [(path, Path(path).stat().st_size) for path in paths if not path.endswith(".pyc")]
    tag = hashlib.sha256(repr([sys.version, stamps]).encode()).hexdigest()[:12]
    return tag, paths, {link: target for link, target in links.items() if link not in paths}


def _paths_in(line: str) -> list[str]:
    return re.findall(r"\s(/.*?)(?= =>| \(0x)", line)


def _output(*command: str, stdin: str = "", check: bool = False) -> str:
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=60, check=check
    ).stdout


def _for_everyone(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode, entry.uid, entry.gid, entry.uname, entry.gname = 0o755, 0, 0, "", ""
    return entry
