"""The demo's image for the rootless runtime: this machine's tools, in a `docker save` file."""

import hashlib
import json
import platform
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from eval_scripts.demo.host_tools import write_root_filesystem
from eval_scripts.demo.image import PATH, DemoImage
from pool_protocol.fields import ARCHIVE

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@contextmanager
def demo_archive(parent: Path) -> Iterator[DemoImage]:
    """The pool adds the task's repository, by the image's `setup`."""
    with tempfile.TemporaryDirectory(prefix="swe-pool-demo-", dir=parent) as folder:
        name = save_host_tools(Path(folder, "image.tar"))
        setup = files(__package__).joinpath("setup.sh").read_text()
        yield DemoImage(name, "this machine's bash and git", setup)


def save_host_tools(target: Path) -> str:
    """Write the archive, and give the name that a lease asks for it by."""
    with tempfile.TemporaryDirectory(prefix=".swe-pool-", dir=target.parent) as name:
        folder = Path(name)
        with (folder / "layer.tar").open("w+b") as layer:
            write_root_filesystem(layer)
            layer.seek(0)
            digest = hashlib.file_digest(layer, "sha256").hexdigest()
        config = {
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
            "os": "linux",
            "config": {"Env": [f"PATH={PATH}"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "manifest.json").write_text(json.dumps(manifest))
        with tarfile.open(folder / "image.tar", "w") as archive:
            for part in ("manifest.json", "config.json", "layer.tar"):
                archive.add(folder / part, part)
        (folder / "image.tar").replace(target)
    return f"{ARCHIVE}{target.absolute()}"
