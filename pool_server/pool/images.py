"""Images: pulling those that are missing, and removing those of our own that must go."""

import asyncio
import base64
import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace

import structlog
import tenacity

from pool_protocol.errors import BadRequest, ImageNotFound, PoolFull, RegistryUnavailable
from pool_protocol.fields import ARCHIVE
from pool_protocol.task import BUILT, Build
from pool_server import metrics
from pool_server.background import Background, Shared
from pool_server.config.node import ImageSettings
from pool_server.pool.store import StateUnavailable, Store
from pool_server.runtime import ContainerSpec, ImageInfo, Runtime

log = structlog.get_logger()
MAX_PULLS = 3
MAX_BUILDS = 2


@dataclass(slots=True)
class _Owned:
    id: str
    size: int
    used_at: float
    parent: str | None = None
    """Asked of the engine when it is first needed."""


class Images:
    """Only images that this pool pulled or made are ever removed, and never one in use."""

    def __init__(
        self, runtime: Runtime, store: Store, settings: ImageSettings, background: Background
    ) -> None:
        self._engine, self._disk = runtime.images, runtime.disk
        self._store = store
        self._settings = settings
        self._repository = (
            f"swe-pool-made/{hashlib.sha256(store.pool_name.encode()).hexdigest()[:16]}"
        )
        self._owned: dict[str, _Owned] = {}
        self._touched: set[str] = set()
        self._pins: Counter[str] = Counter()
        self._fetches = Shared[ImageInfo | None](background)
        self._pulls = asyncio.Semaphore(MAX_PULLS)
        self._builds = asyncio.Semaphore(MAX_BUILDS)
        self._tidying = asyncio.Lock()
        self._short = False
        self.in_use: Callable[[], set[str]] = set
        """The ids that leases and their containers need."""
        self.is_running: Callable[[str], bool] = lambda _: False
        self.drop_spares: Callable[[str], None] = lambda _: None

    @property
    def size(self) -> int:
        return sum(image.size for image in self._owned.values())

    async def load(self) -> None:
        for name, *row in await self._store.execute("SELECT name, id, size, used_at FROM images"):
            self._owned[name] = _Owned(*row)

    @contextlib.contextmanager
    def pinned(self, name: str) -> Iterator[None]:
        """Keep an image that a request is about to use."""
        self._pins[name] += 1
        try:
            yield
        finally:
            self._pins[name] -= 1
            if not self._pins[name]:
                del self._pins[name]

    def made_name(self, kind: str, key: str) -> str:
        return f"{self._repository}:{kind}-{key}"

    async def pulled(self, name: str) -> ImageInfo:
        """`name` is in the form that `canonical` gives."""
        if name.startswith(BUILT) and not await self._engine.inspect(name):
            raise ImageNotFound(
                f"the image {name} is not built here: start the pool with --allow-builds, or with "
                "its task in --tasks"
            )
        image = await self.obtain(name, lambda: self._pull(name))
        assert image
        return image

    async def built(self, build: Build, like: ContainerSpec) -> ImageInfo:
        """The image that `like` names. Its steps run with the limits of `like`."""
        image = await self.obtain(like.image, lambda: self._build(build, like))
        assert image
        return image

    async def obtain(
        self, name: str, fetch: Callable[[], Awaitable[ImageInfo | None]]
    ) -> ImageInfo | None:
        """The image of that name. If there is none, `fetch` runs once for all who ask."""

        async def fetch_once() -> ImageInfo | None:
            with self.pinned(name):
                if found := await self._engine.inspect(name):
                    return found
                await self.require_room()
                image = await fetch()
                await self.tidy()
                return image

        owned = self._owned.get(name)
        image: ImageInfo | None
        if owned and self._is_made(name) and self.is_running(owned.id):
            image = ImageInfo(owned.id, owned.size)  # So a warm lease asks the engine nothing more.
        else:
            image = None if name in self._fetches else await self._engine.inspect(name)
        image = image or await self._fetches.run(name, fetch_once)
        if owned := self._owned.get(name):
            owned.used_at = time.time()
            self._touched.add(name)
        return image

    async def snapshot(self, container: str, name: str, parent: str) -> ImageInfo:
        below = await self._engine.inspect(parent)
        image = await self._engine.snapshot(container, name)
        await self._own(name, image, below)
        return image

    async def require_room(self) -> None:
        if await self._short_of_room():
            await self.tidy()
            if await self._short_of_room():
                raise PoolFull(
                    f"the engine's disk is nearly full, with less than "
                    f"{self._settings.min_free_disk >> 20} MiB free (--min-free-disk): free some "
                    "room, or set --disk-budget",
                    retry_after=10,
                )

    async def find_strays(self) -> None:
        """Own what we made and have no row for, after a crash or the loss of the state folder."""
        for name in await self._engine.ids():
            ours = name.removeprefix("localhost/")  # Podman adds it.
            stray = self._is_made(ours) and ours not in self._owned and ours not in self._pins
            if stray and (image := await self._engine.inspect(name)):
                await self._own(ours, image)

    async def tidy(self, *, all_made: bool = False) -> None:
        """Remove unused snapshots, and then the least recently used images until the rest fit."""
        async with self._tidying:
            in_use = self.in_use()
            unused = [name for name, image in self._owned.items() if image.id not in in_use]
            unused.sort(key=lambda name: self._owned[name].used_at)
            for name in reversed(unused):
                if self._is_made(name) and (all_made or ":fork-" in name):
                    await self._remove_if_unused(name)
            budget = self._settings.disk_budget
            for name in unused:
                if (budget is None or self.size <= budget) and not await self._short_of_room():
                    break
                if not await self._remove_if_unused(name) and self._is_leaving(name):
                    break  # A later pass removes it. A newer image must not go in its place.
            await self._short_of_room()
            touched, self._touched = self._touched, set()
            for name in touched & self._owned.keys():
                await self._save(name)

    def was_short_of_room(self) -> bool:
        return self._short

    def _is_leaving(self, name: str) -> bool:
        """Whether it is held only by warm containers that were told to go."""
        return name not in self._pins and self._owned[name].id in self.in_use()

    def _is_made(self, name: str) -> bool:
        return name.startswith(f"{self._repository}:")

    async def _short_of_room(self) -> bool:
        room = await self._disk.room()
        free = room.free if room else None
        metrics.DISK_FREE.labels("engine").set(float("nan") if free is None else free)
        self._short = free is not None and free < self._settings.min_free_disk
        return self._short

    async def _pull(self, name: str) -> ImageInfo:
        async with self._pulls:  # Held through the pauses, so that throttling slows every pull.
            log.info("pulling", image=name)
            with metrics.PULL_SECONDS.time():
                await tenacity.AsyncRetrying(
                    retry=tenacity.retry_if_exception(_is_throttling),
                    stop=tenacity.stop_after_attempt(5),
                    wait=tenacity.wait_exponential_jitter(jitter=0.5),
                    before_sleep=lambda _: log.warning(
                        "pulling again, after throttling or a passing fault", image=name
                    ),
                    reraise=True,
                )(self._engine.pull, name)
        if (image := await self._engine.inspect(name)) is None:
            raise ImageNotFound(f"the image {name} was pulled, but the engine does not have it")
        await self._own(name, image)
        return image

    async def _build(self, build: Build, like: ContainerSpec) -> ImageInfo:
        name = like.image
        if name != await asyncio.to_thread(lambda: build.image):  # It may be another task's name.
            raise BadRequest("image: is not the name that the content of `build` gives")
        async with self._builds:
            log.info("building", image=name)
            context = await asyncio.to_thread(base64.b64decode, build.context)
            try:
                async with asyncio.timeout(build.timeout):
                    spec = replace(like, network=self._settings.build_network)
                    await self._engine.build(context, spec)
            except TimeoutError:
                raise BadRequest(f"the task's build passed its {build.timeout:g} s") from None
        if (image := await self._engine.inspect(name)) is None:
            raise ImageNotFound(f"the image {name} was built, but the engine does not have it")
        await self._own(name, image)
        return image

    async def _own(self, name: str, image: ImageInfo, below: ImageInfo | None = None) -> None:
        size = await self._engine.size_on_disk(image)
        size -= await self._engine.size_on_disk(below) if below else 0
        if name.startswith(ARCHIVE) and (old := self._owned.get(name)) and old.id != image.id:
            self._owned[old.id] = old  # The archive was written anew, and this has no other name.
            await self._save(old.id)
        self._owned[name] = _Owned(image.id, max(0, size), time.time())
        await self._save(name)

    async def _save(self, name: str) -> None:
        image = self._owned[name]
        with contextlib.suppress(StateUnavailable):
            await self._store.execute(
                "REPLACE INTO images VALUES (?, ?, ?, ?)", name, image.id, image.size, image.used_at
            )

    async def _remove_if_unused(self, name: str) -> bool:
        """Returns whether it is gone. The images that we made from it go first."""
        if (owned := self._owned.get(name)) is None:
            return True

        def needed() -> bool:
            return name in self._pins or owned.id in self.in_use()

        if needed():
            return False
        current = await self._engine.inspect(name)
        # If the name now points elsewhere, somebody else has taken it over.
        if current and current.id == owned.id:
            children = [await self._remove_if_unused(each) for each in await self._made_from(owned)]
            if not all(children) or needed():
                return False
            self.drop_spares(owned.id)
            if needed() or not await self._engine.remove(name):
                return False
            log.info("removed an image", image=name, size=owned.size)
        if self._owned.get(name) is owned:
            del self._owned[name]
            await self._store.execute("DELETE FROM images WHERE name = ?", name)
        return True

    async def _made_from(self, parent: _Owned) -> list[str]:
        made = {name: image for name, image in self._owned.items() if self._is_made(name)}
        for name, image in made.items():
            if image.parent is None:
                found = await self._engine.inspect(name)
                image.parent = found.parent if found else ""
        return [name for name, image in made.items() if image.parent == parent.id]


def _is_throttling(error: BaseException) -> bool:
    if not isinstance(error, RegistryUnavailable):
        return False
    metrics.ENGINE_ERRORS.labels("images").inc()
    return bool(error.retry_after)
