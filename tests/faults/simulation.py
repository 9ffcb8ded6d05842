"""The real pool and store, on a clock that jumps and an engine that fails when the dice say."""

import asyncio
import selectors

from pool_protocol.errors import EngineUnavailable
from pool_server.pool.store import Store
from pool_server.runtime import Ability, ContainerState, Disk, ImageStore
from pool_server.sandbox.sandbox import Sandbox


class JumpingLoop(asyncio.SelectorEventLoop):
    """In place of waiting for its next timer, it moves its clock there."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def time(self):
        return self.now

    def _jump(self, timeout):
        assert timeout is not None, "every task waits for another"
        self.now += timeout
        return []


class Engine:
    """What outlives a server."""

    def __init__(self, rng):
        self.rng = rng
        self.running = {}
        """Whether each container runs, by name."""
        self.most = 0
        self.down = False
        self.fault_rate = 0.05


class Life:
    """One server's way to the engine: a `Runtime`. Once killed, it has no effect on anything."""

    abilities = frozenset({Ability.PACING, Ability.MEMORY_LIMIT, Ability.CPU_LIMIT})
    images = ImageStore()
    disk = Disk()

    def __init__(self, engine):
        self.engine = engine
        self.killed = False

    async def pause(self, longest):
        await asyncio.sleep(self.engine.rng.choice((0, self.engine.rng.uniform(0, longest))))
        if self.killed:
            raise asyncio.CancelledError

    async def ping(self):
        if self.engine.down:
            raise EngineUnavailable("down")

    async def create(self, name, spec, main):
        await self._travel()
        self.engine.running[name] = True
        self.engine.most = max(self.engine.most, len(self.engine.running))
        await self._travel()
        return ContainerState(name, name, running=True, image_id=spec.image)

    async def remove(self, name):
        await self._travel()
        self.engine.running.pop(name, None)
        await self._travel()

    async def inspect(self, name):
        await self._travel()
        running = self.engine.running.get(name)
        return None if running is None else ContainerState(name, name, running)

    async def containers(self):
        await self._travel()
        found = [ContainerState(name, name, up) for name, up in self.engine.running.items()]
        await self._travel()
        return found

    async def _travel(self):
        """A call can fail on its way in, or with its work done on its way out."""
        await self.pause(0.3)
        if self.engine.down or self.engine.rng.random() < self.engine.fault_rate:
            raise EngineUnavailable("no answer")


class InlineStore(Store):
    """Transactions keep their order, but take simulated time and no thread."""

    def __init__(self, folder, life):
        super().__init__(folder, "simulated")
        self._life = life
        self._turn = asyncio.Lock()

    async def run(self, work):
        async def in_turn():
            async with self._turn:
                await self._life.pause(0.05)
                return self._transact(work)

        return await asyncio.shield(in_turn())  # A thread does not stop when its caller leaves.

    async def restore_if_deleted(self):
        pass

    async def close(self):
        self._db.close()
        self._tenancy.close()


class EmptySandbox(Sandbox):
    @property
    def connected(self):
        return not self._closed and self._runtime.engine.running.get(self._container, False)


def leave_out_bash(monkeypatch):
    """Preparing a container only takes time, and notices its death."""

    async def prepare(sandbox, _):
        await sandbox.check_alive()

    async def nothing(*_):
        pass

    monkeypatch.setattr("pool_server.pool.fleet.Sandbox", EmptySandbox)
    monkeypatch.setattr("pool_server.pool.fleet.install_login", prepare)
    monkeypatch.setattr("pool_server.pool.image_cache.ImageCache.learn_login", nothing)
    monkeypatch.setattr("pool_server.pool.image_cache.ImageCache.learn_base", nothing)
