"""The demo task's image, which lasts for one run."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files

import docker
from docker.errors import APIError, DockerException, ImageNotFound
from docker.utils import parse_repository_tag

from eval_scripts.demo.host_tools import write_root_filesystem
from eval_scripts.demo.signals import uninterrupted
from pool_client import EngineUnavailable, PoolError

PUBLIC_BASE = "debian:bookworm-slim"
LABEL = "swe-pool.demo"
"""On all that a run makes, with the run's id as its value. Containers inherit it."""

_REPOSITORY = "swe-pool-demo"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_REGISTRY_TIMEOUT = 3
_ENGINE_TIMEOUT = 120
_REMOVAL_TIMEOUT = 30
# Connection errors and timeouts come from `requests`, whose errors are OSErrors.
_ENGINE_ERRORS = (DockerException, OSError)


@dataclass(frozen=True)
class DemoImage:
    name: str
    origin: str
    """What it was built from, in words."""
    setup: str | None = None
    """What a lease still has to run, to have the task."""


@contextmanager
def demo_image(base: str = PUBLIC_BASE) -> Iterator[DemoImage]:
    """Build on `base`, or failing that from this machine's tools. Remove it all afterwards."""
    with closing(_connect()) as client:
        build = _Build(client.api)
        try:
            yield build.on_any(base)
        finally:
            with uninterrupted():
                build.remove()


def import_host_tools(name: str) -> str:
    """Give the engine an image of this machine's tools, which stays. Returns its name."""
    with closing(_connect()) as client:
        try:
            _import(client.api, *parse_repository_tag(name))
            client.api.inspect_image(name)  # An import can fail after its reply has begun.
        except _ENGINE_ERRORS as error:
            raise PoolError(f"could not make the image {name}: {_reason(error)}") from error
    return name


def _import(api: docker.APIClient, repository: str, tag: str | None, *changes: str) -> None:
    with tempfile.TemporaryFile() as archive:
        write_root_filesystem(archive)
        archive.seek(0)
        with uninterrupted():
            api.import_image_from_data(archive, repository, tag, [*changes, f"ENV PATH={PATH}"])


def _connect() -> docker.DockerClient:
    environment = dict(os.environ)
    if host := environment.get("SWE_POOL_DOCKER_HOST"):
        environment["DOCKER_HOST"] = host
    try:
        return docker.from_env(environment=environment, timeout=_ENGINE_TIMEOUT)
    except _ENGINE_ERRORS as error:
        where = environment.get("DOCKER_HOST") or "/var/run/docker.sock"
        cure = "Start Docker, or set DOCKER_HOST to an engine that runs"
        if "Permission denied" in str(error):
            cure = "This user may not open its socket: join the group `docker`"
        raise EngineUnavailable(f"no Docker engine answers at {where}. {cure}") from error


class _Build:
    def __init__(self, api: docker.APIClient) -> None:
        self._api = api
        self._id = os.urandom(6).hex()
        self._name = f"{_REPOSITORY}:{self._id}"
        self._pulled: str | None = None

    def on_any(self, base: str) -> DemoImage:
        try:
            self._pull(base)
            self._add_task(base)
            return DemoImage(self._name, base)
        except (PoolError, *_ENGINE_ERRORS) as error:
            first_reason = _reason(error)
        try:
            self._add_task(self._import_host_tools(), network="none")
            return DemoImage(self._name, "this machine's bash and git")
        except (PoolError, *_ENGINE_ERRORS) as error:
            raise PoolError(
                f"could not build the demo's image on {base} ({first_reason}), "
                f"nor from this machine's tools ({_reason(error)})"
            ) from error

    def _pull(self, base: str) -> None:
        with suppress(ImageNotFound):
            self._api.inspect_image(base)
            return
        # A pull that has no network can take minutes to say so.
        self._api.timeout = _REGISTRY_TIMEOUT
        try:
            self._api.inspect_distribution(base)
        finally:
            self._api.timeout = _ENGINE_TIMEOUT
        self._pulled = base
        for event in self._api.pull(base, stream=True, decode=True):
            if "error" in event:
                raise PoolError(event["error"])

    def _import_host_tools(self) -> str:
        tag = f"{self._id}-tools"
        _import(self._api, _REPOSITORY, tag, f"LABEL {LABEL}={self._id}")
        return f"{_REPOSITORY}:{tag}"

    def _add_task(self, base: str, network: str | None = None) -> None:
        script = files(__package__).joinpath("setup.sh").read_text()
        with uninterrupted():
            container = self._api.create_container(
                base,
                ["bash", "-c", script],
                labels={LABEL: self._id},
                host_config=self._api.create_host_config(network_mode=network),
                use_config_proxy=False,
            )["Id"]
            self._api.start(container)
        if self._api.wait(container, timeout=_ENGINE_TIMEOUT)["StatusCode"]:
            raise PoolError(self._api.logs(container, tail=3).decode(errors="replace").strip())
        with uninterrupted():
            changes = 'CMD ["bash"]\nWORKDIR /testbed'
            self._api.commit(container, _REPOSITORY, self._id, changes=changes)

    def remove(self) -> None:
        deadline = time.monotonic() + _REMOVAL_TIMEOUT
        try:
            while not self._sweep():
                if time.monotonic() > deadline:
                    raise TimeoutError("they are still in use")
                time.sleep(0.1)
        except _ENGINE_ERRORS as error:
            raise PoolError(
                f"could not remove the containers and images with the label {LABEL}={self._id}: "
                f"{_reason(error)}"
            ) from error
        if self._pulled:
            with suppress(*_ENGINE_ERRORS):  # Somebody else may have begun to use it.
                self._api.remove_image(self._pulled)

    def _sweep(self) -> bool:
        """Whether all is gone. A pool that was not ours may keep spares of the image."""
        mine = {"label": f"{LABEL}={self._id}"}
        containers = self._api.containers(all=True, filters=mine)
        for container in containers:
            with suppress(APIError):  # Already on its way out.
                self._api.remove_container(container["Id"], force=True, v=True)
        for image in self._api.images(filters=mine):
            with suppress(APIError):  # Its containers and children go first.
                self._api.remove_image(image["Id"], force=True)
        return not self._api.images(filters=mine) and not self._api.containers(
            all=True, filters=mine
        )


def _reason(error: Exception) -> str:
    return str(error.explanation if isinstance(error, APIError) else error)
