"""Output that is kept, dropped or waited with, under shared budgets."""

import asyncio
import random

import pytest

from pool_protocol.errors import OutputLost
from pool_server.sandbox import backlog
from pool_server.sandbox.backlog import Backlog, Budget

KIB = 1 << 10


@pytest.fixture
def nobody_follows(monkeypatch):
    monkeypatch.setattr(backlog, "FIRST_READ_PATIENCE", 0)


async def test_a_flood_loses_its_own_output_and_not_a_neighbours(nobody_follows):
    shared = Budget(1024 * KIB)
    quiet, flood = Backlog([shared]), Backlog([shared])
    await quiet.append("stdout", b"hello")
    for _ in range(100):
        await flood.append("stdout", bytes(100 * KIB))
        assert shared.size <= (1024 + 65) * KIB
    assert (await quiet.read(0, 0))[0].data == b"hello"
    with pytest.raises(OutputLost):
        await flood.read(0, 0)
    quiet.discard()
    flood.discard()
    assert (shared.size, shared.members) == (0, set())


async def test_tiny_pieces_count_for_what_they_cost(nobody_follows):
    kept = Backlog([Budget(16 * KIB)])
    for number in range(5000):
        await kept.append("stderr" if number % 2 else "stdout", b"x")
    assert 0 < kept.end - kept.start < 200


@pytest.mark.parametrize("limit", [KIB, 300 * KIB])
async def test_readers_who_follow_get_every_byte_within_the_budget(limit):
    shared, sizes = Budget(limit), []

    async def pass_through(seed):
        chance, kept = random.Random(seed), Backlog([shared])
        pieces = [
            (chance.choice(["stdout", "stderr"]), chance.randbytes(chance.randrange(100 * KIB)))
            for _ in range(40)
        ]

        async def write():
            for piece in pieces:
                await kept.append(*piece)
                sizes.append(shared.size)
            kept.close()

        writer, chunks, offset = asyncio.create_task(write()), [], 0
        while more := await kept.read(offset, 20):
            chunks += more
            offset = more[-1].offset + len(more[-1].data)
        await writer
        for stream in ("stdout", "stderr"):
            written = b"".join(data for name, data in pieces if name == stream)
            assert b"".join(each.data for each in chunks if each.stream == stream) == written

    await asyncio.gather(*map(pass_through, range(3)))
    assert max(sizes) < limit + 3 * 200 * KIB
