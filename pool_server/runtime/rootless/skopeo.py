"""Pulls and unpacks images with skopeo, into the overlay store that Podman uses too."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import docker.auth
import docker.errors

from pool_protocol.errors import BadRequest, ImageNotFound, RegistryUnavailable
from pool_protocol.fields import ARCHIVE
from pool_server.runtime.pulling import pull_error
from pool_server.runtime.rootless.host import Host, complaint, find, in_thread, run

_PULL_SECONDS = 2 * 3600


class Unpacked(NamedTuple):
    id: str
    layers: list[str]
    """Their folders, the top one first."""
    size: int
    config: dict[str, Any]


class Skopeo:
    def __init__(self, host: Host, mirror: str | None) -> None:
        self._host = host
        self._mirror = mirror
        self._root = host.folder / "storage"
        options = ":overlay.ignore_chown_errors=true" if host.why_one_id else ""
        self._store = f"containers-storage:[overlay@{self._root}+{self._root}/run{options}]"

    async def pull(self, name: str) -> Unpacked:
        if name.startswith(ARCHIVE):
            return await self._copy(name, name)
        try:
            registry, path = docker.auth.resolve_repository_name(name)
        except docker.errors.InvalidRepository as error:
            raise BadRequest(f"image: {error}") from None
        if "@" in path:  # skopeo takes a tag or a digest, and not both.
            path = f"{path.partition('@')[0].partition(':')[0]}@{path.partition('@')[2]}"
        if registry == docker.auth.INDEX_NAME:
            path = path if "/" in path else f"library/{path}"
            if self._mirror:
                try:
                    return await self._from_registry(name, self._mirror.rstrip("/"), path)
                except (ImageNotFound, RegistryUnavailable):
                    pass  # The registry itself has the last word.
        return await self._from_registry(name, registry, path)

    async def delete(self, image_id: str) -> None:
        """Its layers go with it, but for those that another image has."""
        await self._run("delete", f"{self._store}@{image_id}")

    def ids(self) -> list[str]:
        return [image["id"] for image in self._listed("images")]

    async def _from_registry(self, name: str, registry: str, path: str) -> Unpacked:
        # As with Docker, a registry on this machine needs no TLS.
        plain = registry.startswith(("http://", "localhost:", "localhost/", "127."))
        source = f"docker://{registry.rpartition('://')[2]}/{path}"
        return await self._copy(name, source, *["--src-tls-verify=false"] * plain)

    async def _copy(self, name: str, source: str, *options: str) -> Unpacked:
        label = f"localhost/swe-pool/pulled:{secrets.token_hex(8)}"
        done = await self._run(
            "copy", "--quiet", "--remove-signatures", *options, source, self._store + label
        )
        if done.returncode:
            said = complaint(done).rpartition("msg=")[2].replace(self._store + label, "the store")
            if name.startswith(ARCHIVE) and "no space left" not in said:
                raise BadRequest(f"image: {name} cannot be read as a `docker save` file: {said}")
            if "invalid reference" in said:
                raise BadRequest(f"image: {said}")
            raise pull_error(name, said)
        config = await self._run("inspect", "--config", self._store + label)
        found = await in_thread(self._layers, label)
        if config.returncode or not found:
            raise RegistryUnavailable(f"{name} was removed as it was pulled: {complaint(config)}")
        return Unpacked(*found, json.loads(config.stdout).get("config") or {})

    def _layers(self, label: str) -> tuple[str, list[str], int] | None:
        named = (each for each in self._listed("images") if label in each.get("names", ()))
        if (image := next(named, None)) is None:
            return None
        known = {layer["id"]: layer for layer in self._listed("layers")}
        folders, size, layer = [], 0, known.get(image.get("layer"))
        while layer:
            folders.append(str(self._root / "overlay" / layer["id"] / "diff"))
            size += layer.get("diff-size", 0)
            layer = known.get(layer.get("parent"))
        return image["id"], folders, size

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        path = Path(self._root, f"overlay-{kind}", f"{kind}.json")
        return list(json.loads(path.read_bytes())) if path.exists() else []

    async def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        # These say whose credentials and settings to use, though it seems to be root.
        env = {
            **os.environ,
            "_CONTAINERS_USERNS_CONFIGURED": "done",
            "_CONTAINERS_ROOTLESS_UID": str(os.geteuid()),
        }
        skopeo = (await in_thread(find, "skopeo"), f"--tmpdir={self._host.folder / 'scratch'}")
        return await run([*self._host.as_root, *skopeo, *arguments], _PULL_SECONDS, env=env)
