"""The images in a folder that one user's pools share.

`images/ID` has an image's record and a numbered link to each of its layers. A snapshot has its own
top layer there too. A file in `names` gives an image a name, and `containers/POOL/NAME/l` links to
the image that a container uses.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pool_protocol.errors import BadRequest, ImageNotFound, RegistryUnavailable
from pool_protocol.fields import ARCHIVE
from pool_server.runtime import ImageInfo, ImageStore
from pool_server.runtime.rootless.host import Host, in_thread
from pool_server.runtime.rootless.skopeo import Skopeo

_ID = re.compile(r"sha256:([0-9a-f]{64})")
_MOST_LAYERS = 499
_UNNAMED_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class Image:
    id: str
    size: int
    layers: list[str]
    """Their folders, the top one first."""
    command: list[str]
    workdir: str
    user: str
    env: list[str]
    parent: str = ""

    def info(self) -> ImageInfo:
        # A VOLUME is a folder like any other here, so a snapshot leaves nothing out.
        parent = self.parent and f"sha256:{self.parent}"
        return ImageInfo(
            f"sha256:{self.id}", self.size, tuple(self.command), self.workdir, parent=parent
        )


class RootlessImages(ImageStore):
    def __init__(
        self,
        host: Host,
        archives: Path,
        mirror: str | None,
        copy_changes: Callable[[str, Path], Awaitable[tuple[Image, int]]],
    ) -> None:
        """`copy_changes` copies a container's top layer, and gives its image and the size."""
        self._host = host
        self._archives = archives.expanduser().resolve()
        self._skopeo = Skopeo(host, mirror)
        self._copy_changes = copy_changes
        self._changing = asyncio.Lock()
        self._images, self._names = host.folder / "images", host.folder / "names"
        self._scratch = host.folder / "scratch"
        for folder in (self._images, self._names, self._scratch):
            folder.mkdir(exist_ok=True)

    def find(self, name: str) -> Image | None:
        """It blocks."""
        try:
            if by_id := _ID.fullmatch(name):
                return self._read(by_id[1])
            entry = json.loads(self._entry(name).read_bytes())
            # An archive that has been written anew is loaded anew.
            stamp = self._stamp(name)
            return self._read(entry["id"]) if stamp in (None, entry["stamp"]) else None
        except FileNotFoundError:
            return None

    def folder(self, image_id: str) -> Path:
        return self._images / image_id

    async def inspect(self, name: str) -> ImageInfo | None:
        image = await in_thread(self.find, name)
        return image.info() if image else None

    async def pull(self, name: str) -> None:
        source, stamp = await in_thread(lambda: (self._located(name), self._stamp(name)))
        if _ID.fullmatch(name) or (name.startswith(ARCHIVE) and not stamp):
            raise ImageNotFound(f"the image {source} is not on this node: check the name")
        found = await self._skopeo.pull(source)
        if not found.layers:
            raise BadRequest(f"the image {name} has no files")
        config = found.config
        command = [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]
        workdir, user = config.get("WorkingDir") or "", config.get("User") or ""
        image = Image(
            found.id, found.size, found.layers, command, workdir, user, config.get("Env") or []
        )
        async with self._alone():
            if found.id not in await in_thread(self._skopeo.ids):
                raise RegistryUnavailable(f"{name} was removed as it was pulled")
            await in_thread(self._add, image, self._draft(), name, stamp)

    async def ids(self) -> dict[str, str]:
        return {name: f"sha256:{found}" for name, found in await in_thread(self._named)}

    async def remove(self, name: str) -> bool:
        async with self._alone():
            if (image := await in_thread(self.find, name)) is None:
                return True
            names = [each for _, each in await in_thread(self._named) if each == image.id]
            if len(names) <= (0 if _ID.fullmatch(name) else 1) and not await self._delete(image):
                return False
            await in_thread(lambda: self._entry(name).unlink(missing_ok=True))
        await self._host.sweep()
        return True

    async def snapshot(self, container: str, name: str) -> ImageInfo:
        draft, new_id = self._draft(), secrets.token_hex(32)
        try:
            await in_thread(draft.mkdir)
            below, size = await self._copy_changes(container, draft / "files")
            if len(below.layers) >= _MOST_LAYERS:
                raise BadRequest(f"a snapshot cannot have more than {_MOST_LAYERS} layers")
            layers = [str(self.folder(new_id) / "files"), *below.layers]
            image = replace(
                below, id=new_id, size=below.size + size, layers=layers, parent=below.id
            )
            await in_thread(self._add, image, draft, name, None)
        except BaseException:
            await in_thread(self._host.discard, draft)
            self._host.sweep_soon()
            raise
        return image.info()

    async def clear_remains(self) -> None:
        """Of crashes and of replaced archives. No other pool may be running."""

        def unnamed() -> list[Image]:
            for path in self._scratch.iterdir():
                self._host.discard(path)
            named, long_ago = dict(self._named()).values(), time.time() - _UNNAMED_SECONDS
            old = (each for each in self._images.iterdir() if each.stat().st_mtime < long_ago)
            return [self._read(each.name) for each in old if each.name not in named]

        for image in await in_thread(unnamed):
            await self._delete(image)
        recorded = await in_thread(os.listdir, self._images)
        for image_id in set(await in_thread(self._skopeo.ids)) - set(recorded):
            await self._skopeo.delete(image_id)

    async def _delete(self, image: Image) -> bool:
        def withdraw() -> bool:
            folder, aside = self.folder(image.id), self._draft()
            if self._is_needed(image):
                return False
            # A new container makes its link first and looks second, so one of us sees the other.
            folder.rename(aside)
            if self._is_needed(image):
                aside.rename(folder)
                return False
            self._host.discard(aside)
            return True

        if not await in_thread(withdraw):
            return False
        if not image.parent:
            await self._skopeo.delete(image.id)
        return True

    def _is_needed(self, image: Image) -> bool:
        links = [*self._images.glob("*/parent")]
        links += (each / "l" for each in self._host.folder.glob("containers/*/*"))
        for link in links:
            with contextlib.suppress(OSError):
                if link.readlink().name == image.id:
                    return True
        return False

    def _add(self, image: Image, draft: Path, name: str, stamp: str | None) -> None:
        if not self.folder(image.id).exists():
            draft.mkdir(exist_ok=True)
            # All layers' paths must fit into the 4 KiB of a mount's options.
            for number, layer in enumerate(image.layers):
                (draft / str(number)).symlink_to(layer)
            if image.parent:
                (draft / "parent").symlink_to(self.folder(image.parent))
            (draft / "image.json").write_text(json.dumps(asdict(image)))
            draft.rename(self.folder(image.id))
        entry = self._draft()
        entry.write_text(json.dumps({"name": name, "id": image.id, "stamp": stamp}))
        entry.rename(self._entry(name))

    def _read(self, image_id: str) -> Image:
        return Image(**json.loads((self.folder(image_id) / "image.json").read_bytes()))

    def _named(self) -> list[tuple[str, str]]:
        found = []
        for path in self._names.iterdir():
            with contextlib.suppress(FileNotFoundError):
                entry = json.loads(path.read_bytes())
                if self.folder(entry["id"]).exists():
                    found.append((entry["name"], entry["id"]))
        return found

    def _entry(self, name: str) -> Path:
        return self._names / hashlib.sha256(os.fsencode(self._located(name))).hexdigest()

    def _draft(self) -> Path:
        return self._scratch / secrets.token_hex(8)

    def _located(self, name: str) -> str:
        """The name, with an archive's real path in it."""
        if not name.startswith(ARCHIVE):
            return name
        path, colon, tag = name.removeprefix(ARCHIVE).partition(":")
        real = Path(os.path.realpath(self._archives / path))
        if not real.is_relative_to(self._archives) or ":" in str(real):
            raise BadRequest(
                f"image: this pool reads archives only below {self._archives} (--archive-dir)"
            )
        return f"{ARCHIVE}{real}{colon}{tag}"

    def _stamp(self, name: str) -> str | None:
        if not name.startswith(ARCHIVE):
            return None
        path = Path(self._located(name).split(":")[1])
        if not os.path.isfile(path):  # noqa: PTH113 - never raises
            return None
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}"

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Among all pools, so that no image gets a name while it is being deleted."""
        async with self._changing:
            with await in_thread((self._host.folder / "lock").open, "w") as lock:
                await in_thread(fcntl.flock, lock, fcntl.LOCK_EX)
                yield
