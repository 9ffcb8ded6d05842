"""The order of nodes, and the gateway's queue."""

import asyncio
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_client import PoolError, PoolFull
from pool_protocol import wire
from pool_protocol.wire import Survey
from pool_server.gateway.nodes import Nodes, in_order
from pool_server.gateway.queue import MAX_BYTES, Queue, Ticket

URLS = [f"http://10.0.0.{number}:5000" for number in range(10)]


def report(node, capacity, used):
    status = wire.NodeStatus(url="", active_containers=used, max_containers=capacity, healthy=True)
    node.take_in(Survey(node=status, room=capacity - used, granted=used, known=[]), node.asked_for)


async def settle_down():
    for _ in range(5):
        await asyncio.sleep(0)


@given(st.text(), st.lists(st.sampled_from(URLS), unique=True))
def test_other_nodes_change_neither_an_id_nor_the_order_of_the_rest(image, some):
    def tags(urls):
        return [node.tag for node in in_order(Nodes(urls), image) if node.url in some]

    assert tags(some) == tags(URLS)


def test_ids_are_the_same_in_every_version():
    (node,) = Nodes(["HTTP://Pool-1:80/", "http://pool-1"])
    assert node.public_id("abc") == "da61520b-abc"


def test_images_spread_over_the_nodes():
    nodes = Nodes(URLS)
    homes = Counter(in_order(nodes, f"task-{number}:latest")[0] for number in range(2000))
    assert min(homes[node] for node in nodes) > 150


@pytest.mark.parametrize("url", ["10.0.0.5:5000", "ftp://a", "http://", "http://a:x", "http://a?b"])
def test_what_is_not_a_url_is_named(url):
    with pytest.raises(PoolError, match="is not a URL"):
        Nodes([url])


async def test_a_group_is_not_starved_by_single_leases():
    (node,) = nodes = Nodes(URLS[:1])
    queue = Queue(nodes, 10)
    report(node, 3, 2)
    group = asyncio.create_task(queue.take(Ticket("a", 60, count=3)))
    await settle_down()
    with pytest.raises(PoolFull):
        await queue.take(Ticket("a", 0))
    report(node, 3, 0)
    queue.review()
    assert await group == (node, True)


async def test_waiting_bodies_are_bounded():
    (node,) = nodes = Nodes(URLS[:1])
    queue = Queue(nodes, 10)
    report(node, 1, 1)
    first = asyncio.create_task(queue.take(Ticket("a", 60, size=MAX_BYTES)))
    await settle_down()
    with pytest.raises(PoolFull, match="MiB"):
        await queue.take(Ticket("a", 60, size=1))
    first.cancel()


@pytest.mark.parametrize("seed", range(10))
async def test_no_order_of_events_overfills_a_node_or_loses_a_slot(seed):
    rng, nodes = random.Random(seed), Nodes(URLS[:3])
    queue, held, tasks = Queue(nodes, 1000), Counter(), []

    async def lease(count):
        node, _ = await queue.take(Ticket(rng.choice("ab"), 60, count, rng.random() < 0.3))
        node.settle(count, granted=True)
        held[node] += count
        try:
            await asyncio.Future()
        finally:
            held[node] -= count

    def survey():
        for node in nodes:
            report(node, 4, held[node])
        queue.review()

    survey()
    for _ in range(300):
        if rng.random() < 0.55:
            tasks.append(asyncio.create_task(lease(rng.randint(1, 3))))
        elif tasks:
            tasks.pop(rng.randrange(len(tasks))).cancel()
        if rng.random() < 0.3:
            survey()
        await asyncio.sleep(0)
        assert max(held.values(), default=0) <= 4
    for task in tasks:
        task.cancel()
    await settle_down()
    survey()
    assert (len(queue), [node.room for node in nodes]) == (0, [4, 4, 4])
