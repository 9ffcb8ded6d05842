"""One pool's containers, as processes of the user who runs the server."""

import asyncio
import contextlib
import os
import shlex
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path

import structlog

from pool_protocol.errors import BadRequest, ContainerLost, EngineUnavailable
from pool_server.config.rootless import RootlessRuntimeSettings
from pool_server.runtime import Ability, ContainerSpec, ContainerState, Stream
from pool_server.runtime.rootless import files, survey, users
from pool_server.runtime.rootless.container import Container, Record
from pool_server.runtime.rootless.host import Host, in_thread
from pool_server.runtime.rootless.images import Image, RootlessImages
from pool_server.runtime.rootless.launcher import Launcher
from pool_server.runtime.rootless.network import Networks
from pool_server.runtime.rootless.stream import Fifos, FifoStream

log = structlog.get_logger()
_ALWAYS = {Ability.IMAGES, Ability.ARCHIVES, Ability.SNAPSHOTS, Ability.COPY, Ability.ALLOW}
_ALWAYS |= {Ability.QUICK_STREAMS}
_BY_CONTROLLER = {"memory": Ability.MEMORY_LIMIT, "cpu": Ability.CPU_LIMIT}


class RootlessRuntime:
    """Implements `Runtime`. Making one blocks, and raises if no container could run here."""

    def __init__(self, settings: RootlessRuntimeSettings, pool_name: str) -> None:
        try:
            self.host = host = Host(settings.rootless_dir)
            self._folder = host.folder / "containers" / pool_name
            self._folder.mkdir(parents=True, exist_ok=True)
            self.images = RootlessImages(
                host, settings.archive_dir, settings.registry_mirror, self._copy_changes
            )
            self.launcher = Launcher(host, self.images, settings, self._folder)
            self._containers = {
                each.name: Container.load(each) for each in self._folder.iterdir() if each.is_dir()
            }
        except OSError as error:
            raise EngineUnavailable(f"the rootless runtime cannot start: {error}") from error
        self.disk = files.RootlessDisk(host, self._containers.get)
        self.networks = Networks(settings.network_allow or (), self.launcher.cap_add, settings.port)
        self._streams: defaultdict[str, set[FifoStream]] = defaultdict(set)
        self._copying: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._joining: asyncio.Task[None] | None = None
        controllers = self.launcher.cgroups.parents
        abilities = _ALWAYS | {_BY_CONTROLLER[each] for each in controllers.keys() & _BY_CONTROLLER}
        if self.launcher.limits_processes:
            abilities.add(Ability.PROCESS_LIMIT)
        self.abilities = frozenset(abilities | (set() if host.why_one_id else {Ability.ROOT}))

    def features(self) -> list[survey.Feature]:
        """It blocks."""
        return list(survey.features(self.host, self.launcher, self.networks))

    async def ping(self) -> None:
        self._joining = self._joining or asyncio.create_task(self._join())
        await asyncio.wait([self._joining])
        if not await in_thread(self._folder.is_dir):
            raise EngineUnavailable(f"{self._folder} was removed: start the server again")

    async def create(self, name: str, spec: ContainerSpec, main: Sequence[str]) -> ContainerState:
        """The first process is always `init.sh`, which does what `main` would, and more."""
        rules = await self.networks.plan(spec)
        record = Record(names=dict(rules.names) if rules else None)
        container = self._containers[name] = Container(self._folder / name, record)
        await in_thread(self.launcher.start, container, spec)
        if rules:
            await self.networks.connect(container, rules)
        self._watch(container)
        return await self._state(container)

    async def narrow(self, name: str, network: str, allow: Sequence[str]) -> None:
        await self.networks.narrow(self._running(name), network, allow)

    async def remove(self, name: str) -> None:
        if (container := self._containers.get(name)) is None:
            return

        def remove() -> None:
            container.end()
            self.host.discard(container.folder)

        self._stop(container)
        await in_thread(remove)
        self._containers.pop(name, None)
        self._copying.pop(name, None)
        self.host.sweep_soon()

    async def inspect(self, name: str) -> ContainerState | None:
        container = self._containers.get(name)
        return await self._state(container) if container else None

    async def containers(self) -> list[ContainerState]:
        known = list(self._containers.values())
        return await in_thread(
            lambda: [ContainerState(each.name, each.name, each.running) for each in known]
        )

    async def open_stream(self, name: str, argv: Sequence[str], user: str | None) -> Stream:
        container = self._running(name)
        try:
            command, fifos = await in_thread(
                lambda: (self._command(container, argv, user), Fifos(container.door))
            )
        finally:
            self._running(name)
        streams = self._streams[name]
        streams.add(stream := FifoStream(fifos, streams.discard))
        await stream.write(b"%d\n%b" % (len(command), command))
        return stream

    async def copy_folder(self, name: str, folder: str) -> AsyncGenerator[bytes]:
        if container := self._containers.get(name):
            async with contextlib.aclosing(files.copy_folder(self.host, container, folder)) as tar:
                async for piece in tar:
                    yield piece

    async def close(self) -> None:
        for container in self._containers.values():
            self._unwatch(container)
        if not self._containers:
            await in_thread(self.host.discard, self._folder)
        await self.host.close()

    async def _join(self) -> None:
        for container in self._containers.values():
            self._watch(container)
        try:
            if await in_thread(self.host.is_alone):
                await self.images.clear_remains()
        except EngineUnavailable as error:
            log.warning("cannot clear what earlier pools have left", error=str(error))
        await in_thread(self.host.share)
        self.host.sweep_soon()

    def _running(self, name: str) -> Container:
        if not ((container := self._containers.get(name)) and container.running):
            raise ContainerLost("the container is not running")
        return container

    async def _state(self, container: Container) -> ContainerState:
        return container.state() if container.running else await in_thread(container.state)

    def _watch(self, container: Container) -> None:
        """If one of its processes ends, so does the rest: no test may run with half a network."""

        def ended() -> None:
            container.ended_at = time.time()
            self._stop(container)

        for process in container.processes:
            asyncio.get_running_loop().add_reader(process.descriptor, ended)

    def _unwatch(self, container: Container) -> None:
        for process in container.processes:
            asyncio.get_running_loop().remove_reader(process.descriptor)

    def _stop(self, container: Container) -> None:
        self._unwatch(container)
        container.kill()
        for stream in list(self._streams.pop(container.name, ())):
            stream.killed()

    async def _copy_changes(self, name: str, target: Path) -> tuple[Image, int]:
        container = self._running(name)
        assert container.record.image
        async with self._copying[name]:  # Or the end of one pause would end another.
            return container.record.image, await files.copy_changes(self.host, container, target)

    def _command(self, container: Container, argv: Sequence[str], wanted: str | None) -> bytes:
        """For the first process to run. Every image has chroot, which can change the user."""
        image, own = container.record.image, tuple(container.record.user)
        assert image
        user = users.look_up(wanted or image.user, container.layers)
        if user[:2] != own and self.host.why_one_id:
            raise BadRequest(
                f"user: this pool runs a container as one user only, and that is not {wanted!r}: "
                "give the pool's account subordinate ids in /etc/subuid and /etc/subgid"
            )
        if user[:2] != own:
            groups = ",".join(f"+{each}" for each in (user.gid, *user.groups))
            become = [f"--userspec=+{user.uid}:+{user.gid}", f"--groups={groups}", "--skip-chdir"]
            chroot = '"$(PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH type -P chroot)"'
            start = f"exec {chroot} {shlex.join([*become, '/', *argv])}"
        else:
            start = f"exec -- {shlex.join(argv)}"
        home, workdir = shlex.quote(user.home), shlex.quote(image.workdir or "/")
        prepare = f"export HOME=${{HOME:-{home}}}; umask 022; cd -- {workdir} 2>/dev/null"
        return os.fsencode(f"{prepare}; unset OLDPWD; SHLVL=0; {start}")


make = RootlessRuntime
