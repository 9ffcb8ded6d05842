"""The machine's Docker engine."""

from contextlib import closing, contextmanager

import docker

from tests.support.pools import PoolProcess


class DockerBackend:
    kills_whole_containers = False
    can_become_root = True
    has_allow_lists = True
    can_copy = True

    def __init__(self, client):
        self._api = client.api

    def pool(self, *flags):
        return PoolProcess(*flags)

    def provide(self, image):
        return image

    def volumes(self, container_id=None):
        if container_id:
            return {mount["Name"] for mount in self._api.inspect_container(container_id)["Mounts"]}
        return {volume["Name"] for volume in self._api.volumes()["Volumes"] or []}


@contextmanager
def backend():
    with closing(docker.from_env()) as client:
        yield DockerBackend(client)
