"""A Docker engine's images."""

from typing import Any

import docker
import docker.auth
import docker.errors
import docker.utils

from pool_protocol.errors import (
    BadRequest,
    ContainerLost,
    EngineUnavailable,
    ImageNotFound,
    PoolFull,
    RegistryUnavailable,
)
from pool_protocol.task import BUILT
from pool_server.runtime import ContainerSpec, ImageInfo, ImageStore
from pool_server.runtime.docker import building, logins
from pool_server.runtime.docker.engine import Engine, Lane, Refusal
from pool_server.runtime.pulling import pull_error

HELPER_REPOSITORY = "localhost/swe-pool-helper"
_UNLISTED = ("<none>:", f"{HELPER_REPOSITORY}:")


class DockerImages(ImageStore):
    def __init__(self, engine: Engine, mirror: str | None) -> None:
        self._engine = engine
        self._mirror = mirror.split("://")[-1].rstrip("/") if mirror else None

    async def inspect(self, name: str) -> ImageInfo | None:
        try:
            found = await self._engine.call(Lane.QUICK, lambda api: api.inspect_image(name))
        except Refusal as refusal:
            if refusal.http_status == 400 or refusal.mentions("invalid reference", "lowercase"):
                raise BadRequest(f"image: {refusal.explanation}") from refusal
            if refusal.http_status == 404:
                return None
            raise
        config: dict[str, Any] = found.get("Config") or {}
        return ImageInfo(
            id=found["Id"],
            size=found["Size"],
            parent=found.get("Parent") or "",
            command=(*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())),
            workdir=config.get("WorkingDir") or "",
            volumes=tuple(config.get("Volumes") or ()),
        )

    async def size_on_disk(self, image: ImageInfo) -> int:
        """The containerd store keeps layers packed and unpacked, and only its list counts both."""
        if not (await self._engine.facts()).containerd_store:
            return image.size

        def listed(api: docker.APIClient) -> int:
            tags = api.inspect_image(image.id).get("RepoTags")
            rows = api.images(all=True, filters={"reference": tags[0]} if tags else None)
            return max([image.size, *(row["Size"] for row in rows if row["Id"] == image.id)])

        try:
            return await self._engine.call(Lane.IMAGES, listed)
        except Refusal:  # It was just removed, or another image in the list was.
            return image.size

    async def pull(self, name: str) -> None:
        await self._engine.call(Lane.IMAGES, lambda api: self._pull(api, name))

    async def build(self, context: bytes, spec: ContainerSpec) -> None:
        await building.build(self._engine, context, spec)

    async def ids(self) -> dict[str, str]:
        images = await self._engine.call(Lane.QUICK, lambda api: api.images())
        tagged = ((tag, image["Id"]) for image in images for tag in image.get("RepoTags") or ())
        return {tag: image_id for tag, image_id in tagged if not tag.startswith(_UNLISTED)}

    async def remove(self, name: str) -> bool:
        try:
            # Pruning takes untagged parents too: the steps of a build, or else maybe the user's.
            keep = not name.startswith(BUILT)
            await self._engine.call(Lane.IMAGES, lambda api: api.remove_image(name, noprune=keep))
        except Refusal as refusal:
            if refusal.http_status == 409:
                return False
            if refusal.http_status != 404:
                raise
        return True

    async def snapshot(self, container: str, name: str) -> ImageInfo:
        repository, tag = docker.utils.parse_repository_tag(name)
        try:
            await self._engine.call(Lane.IMAGES, lambda api: api.commit(container, repository, tag))
        except Refusal as refusal:
            if refusal.http_status == 404:
                raise ContainerLost("the container was removed") from refusal
            raise
        if (image := await self.inspect(name)) is None:
            raise PoolFull(f"the snapshot {name} was removed as soon as it was made")
        return image

    def _pull(self, api: docker.APIClient, name: str) -> None:
        repository, tag = docker.utils.parse_repository_tag(name)
        tag = tag or "latest"  # With no tag the engine would pull them all.
        registry, path = docker.auth.resolve_repository_name(repository)
        if self._mirror and registry == docker.auth.INDEX_NAME and "@" not in name:
            mirrored = f"{self._mirror}/{path if '/' in path else 'library/' + path}"
            try:
                self._pull_one(api, mirrored, tag)
            except (ImageNotFound, RegistryUnavailable):
                pass  # The registry itself has the last word.
            else:
                api.tag(f"{mirrored}:{tag}", repository, tag)
                api.remove_image(f"{mirrored}:{tag}")
                return
        self._pull_one(api, repository, tag)

    def _pull_one(self, api: docker.APIClient, repository: str, tag: str) -> None:
        name = f"{repository}:{tag}"
        login, trouble = logins.for_registry(docker.auth.resolve_repository_name(repository)[0])
        try:
            # A failure can also arrive as an event, inside a reply that said 200.
            for event in api.pull(repository, tag, stream=True, auth_config=login, decode=True):
                if message := event.get("errorDetail", {}).get("message") or event.get("error"):
                    raise pull_error(name, message, trouble=trouble)
                if self._engine.closed:  # The process cannot exit while this thread runs.
                    raise EngineUnavailable("the server is stopping")
        except docker.errors.APIError as error:
            raise pull_error(name, str(error.explanation), error.status_code, trouble) from error
