"""Seeded walks through allocate, cancel, expire, close and crash.

After every step the cap holds, and each container has exactly one owner.
"""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest

from pool_protocol.errors import BadRequest, PoolError
from pool_protocol.task import Environment
from pool_server.config.settings import Settings
from pool_server.pool import handover
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.pool import NodePool
from pool_server.pool.terms import Phase, Terms
from pool_server.runtime import ContainerSpec
from tests.faults.kit import Api, Census, hang_up
from tests.faults.simulation import Engine, InlineStore, JumpingLoop, Life, leave_out_bash
from tests.support.waiting import eventually

CAP, TTL = 6, 20
BLUEPRINTS = [Blueprint(ContainerSpec(name, "none", 1 << 30, 1), "/testbed") for name in "ab"]
STEPS = {
    "allocate": 10,
    "prewarm": 1,
    "borrow": 1,
    "regrade": 2,
    "use": 2,
    "cancel": 4,
    "close": 6,
    "heartbeat": 2,
    "expire": 0.5,
    "kill_container": 1,
    "outage": 0.3,
    "crash": 0.5,
}


class Walk:
    def __init__(self, seed, folder):
        self.rng, self.folder = random.Random(seed), folder
        self.engine = Engine(self.rng)
        self.now = asyncio.get_running_loop().time
        self.requests = {}
        """Calls in flight, with how many containers each may hold."""
        self.promised = {}
        """Leases that must be open, and until when."""
        self.seen = Counter()
        self.graded_in = set()

    async def start(self):
        settings = Settings(max_containers_per_node=CAP, warm_ttl=30, max_queue=5)
        self.life = Life(self.engine)
        self.pool = NodePool(settings, self.life, InlineStore(self.folder, self.life), self.now)
        self.inherited = set(self.engine.running)
        self.promised = {
            id: self.now() + TTL for id, end in self.promised.items() if end > self.now()
        }
        await self.pool.start()

    async def kill(self):
        self.life.killed = True
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            self.pool.spares.paused = True
            for task in others:
                task.cancel()
            await asyncio.sleep(0)
        self.requests.clear()
        await self.pool.store.close()

    def request(self, work, holds):
        async def refusable():
            with suppress(PoolError):
                await work()

        self.requests[asyncio.create_task(refusable())] = holds

    def some_lease(self):
        return self.rng.choice([*self.pool.leases.open.values()] or [None])

    async def allocate(self):
        blueprint, count = self.rng.choice(BLUEPRINTS), self.rng.choice((1, 1, 1, 2, 4))
        like = {"image": "a", "blueprint": blueprint, "evaluation_blueprint": blueprint, "ttl": TTL}
        like["graded_in"] = Environment(image="a")
        like["for_evaluation"] = self.rng.random() < 0.3

        async def grant():
            wait = self.rng.choice((0, 2, 30))
            leases = await self.pool.grant([Terms(**like) for _ in range(count)], wait)
            assert len(leases) == count
            self.promised |= {lease.id: self.now() + TTL for lease in leases}
            self.seen["granted"] += count

        self.request(grant, count)

    async def prewarm(self):
        blueprint, count = self.rng.choice(BLUEPRINTS), self.rng.randint(1, CAP + 1)
        self.request(lambda: self.pool.prewarm(blueprint, count), 0)

    async def borrow(self):
        async def errand():
            async with self.pool.borrow(self.rng.choice(BLUEPRINTS), 2):
                await asyncio.sleep(0.5)

        self.request(errand, 1)

    async def regrade(self):
        async def grade():
            if lease := self.some_lease():
                self.promised.pop(lease.id, None)  # It is lost if no new container starts.
                blueprint, for_good = self.rng.choice(BLUEPRINTS), self.rng.random() < 0.3
                with self.pool.leases.hold(lease.id):
                    await self.pool.count_leftovers()
                    taking = handover.slot(self.pool, lease, blueprint, 2, for_good=for_good)
                    async with lease.turn, taking as (slot, _):
                        for _ in range(2):
                            self.graded_in.add(await slot.fresh_container(blueprint))
                        self.seen["regraded"] += 1
                    if for_good:
                        self.pool.leases.enter(lease, Phase.CLOSED)

        self.request(grade, 1)

    async def use(self):
        async def call():
            if lease := self.some_lease():
                with self.pool.leases.hold(lease.id):
                    assert await self.pool.use(lease) not in self.graded_in

        self.request(call, 0)

    async def cancel(self):
        if self.requests:
            self.seen["cancelled"] += self.rng.choice(list(self.requests)).cancel()

    async def close(self):
        if lease := self.some_lease():
            self.promised.pop(lease.id, None)
            self.pool.leases.enter(lease, Phase.CLOSED)

    async def heartbeat(self):
        if (lease := self.some_lease()) and self.promised.get(lease.id, 0) > self.now():
            with self.pool.leases.hold(lease.id):
                self.promised[lease.id] = self.now() + TTL

    async def expire(self):
        idle = [lease for lease in self.pool.leases.open.values() if not lease.calls]
        await asyncio.sleep(TTL + 1)
        for lease in idle:
            if not lease.calls and lease.deadline < self.now() - 1:
                assert lease.id not in self.pool.leases.open
                self.seen["expired"] += lease.terms.phase == "expired"

    async def kill_container(self):
        if self.engine.running:
            self.engine.running[self.rng.choice(list(self.engine.running))] = False

    async def outage(self):
        self.engine.down = True
        asyncio.get_running_loop().call_later(3, setattr, self.engine, "down", False)

    async def crash(self):
        await self.kill()
        await self.start()
        self.seen["adopted"] += len(self.pool.leases.open)

    def check(self):
        pool, known = self.pool, self.pool.fleet.containers
        for task in [task for task in self.requests if task.done()]:
            del self.requests[task]
            assert task.cancelled() or task.result() is None
        assert self.engine.most <= CAP
        assert self.engine.running.keys() <= known.keys() | self.inherited

        held = (
            {lease.container if lease.has_container or not lease.slot else None}
            | {lease.slot and lease.slot.container}
            for lease in pool.leases.open.values()
        )
        owners = Counter(container for each in held for container in each - {None})
        owners.update(pool.spares.containers)
        owners.update(container for container in known.values() if container.discarded)
        assert set(owners.values()) <= {1} and owners.keys() <= set(known.values())
        assert len(known) - len(owners) <= sum(self.requests.values())

        for lease_id, until in self.promised.items():
            if lease_id not in pool.leases.open and until > self.now():
                assert pool.leases.ended(lease_id).phase == "lost"
        for lease in pool.leases.open.values():
            if not self.engine.running.get(lease.container.name):
                self.promised.pop(lease.id, None)

    async def take_steps(self, count):
        for step in self.rng.choices(list(STEPS), list(STEPS.values()), k=count):
            await getattr(self, step)()
            self.check()
            # A turn or two of the loop finds the races; longer pauses let things finish.
            for pause in self.rng.choice(([], [0], [0, 0], [0.02], [0.3], [1])):
                await asyncio.sleep(pause)
                self.check()

    async def come_to_rest(self):
        """With no more faults and no more calls, everything goes by itself."""
        self.engine.fault_rate = 0
        await asyncio.sleep(150)
        self.check()
        slots = self.pool.slots
        assert not (self.requests or self.engine.running or self.pool.fleet.containers)
        assert (slots.used, slots.leaving, slots.waiting, slots.shortage) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_the_books_balance_after_each_of_many_simulated_steps(seed, tmp_path, monkeypatch, capsys):
    leave_out_bash(monkeypatch)

    async def walk():
        walk = Walk(seed, tmp_path)
        await walk.start()
        try:
            await walk.take_steps(1500)
            await walk.come_to_rest()
        finally:
            await walk.kill()
        return walk.seen

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        seen = runner.run(walk())
    assert all(seen[event] for event in ("granted", "regraded", "cancelled", "expired", "adopted"))
    assert "Traceback" not in capsys.readouterr().out


def test_a_hint_that_waits_for_a_slow_removal_does_not_replace_what_fails(tmp_path, monkeypatch):
    leave_out_bash(monkeypatch)
    creates = []

    async def refuse(name, *_):
        creates.append(name)
        raise BadRequest("unfit")

    async def hint():
        walk = Walk(0, tmp_path)
        walk.engine.fault_rate = 0
        await walk.start()
        try:
            async with walk.pool.borrow(BLUEPRINTS[0], 0):
                walk.life.create, walk.life.remove = refuse, lambda _: asyncio.sleep(5)
            with pytest.raises(BadRequest, match="unfit"):
                await walk.pool.prewarm(BLUEPRINTS[1], CAP)
        finally:
            await walk.kill()

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        runner.run(hint())
    assert len(creates) == CAP


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [2, pytest.param(12, marks=pytest.mark.slow)])
@pytest.mark.timeout(900)
async def test_the_books_balance_after_each_step_on_a_real_engine(start_pool, plain_image, rounds):
    cap, rng, held = 3, random.Random(rounds), {}
    server = start_pool("--max-containers-per-node", cap)
    api = Api(server.url)

    async def allocate(count=1, **options):
        reply = await api.post("/allocate_group", image=plain_image, count=count, wait=0, **options)
        assert reply["ok"] == (len(held) + count <= cap), reply
        held.update({each["lease_id"]: each["container_id"] for each in reply.get("leases", [])})

    async def group():
        await allocate(2)

    async def prewarm():
        await api.ok("/prewarm", image=plain_image, count=2)

    async def cancel():
        call = api.begin("/allocate", key := str(rng.random()), image=plain_image)
        await asyncio.sleep(rng.uniform(0.05, 0.3))
        await hang_up(call)
        await api.ok("/close", key=key)  # As the client does, in case it was granted just then.

    async def expire():
        await api.post("/allocate", image=plain_image, ttl=0.1, wait=0)

    async def close():
        if held:
            await api.ok("/close", lease_id=(lease_id := rng.choice(list(held))))
            del held[lease_id]

    async def crash():
        call = api.begin("/allocate", image=plain_image, ttl=0.1)
        await asyncio.sleep(rng.uniform(0.05, 0.3))
        call.cancel()
        server.restart()

    async def balanced():
        node, found = await api.node(), server.containers()
        assert set(held.values()) <= set(found)
        owned = len(held) + node["warm"]
        return node["leases"] == len(held) and node["active_containers"] == len(found) == owned

    steps = [allocate, group, prewarm, cancel, expire, close, close, crash]
    with Census(server) as census:
        for _ in range(rounds):
            for step in rng.sample(steps, len(steps)):
                await step()
                await eventually(balanced, what=f"the books to balance after {step.__name__}")
                assert census.most <= cap and len(set(held.values())) == len(held)
    assert census.most == cap
