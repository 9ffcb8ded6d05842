"""Warm containers."""

import asyncio

import pytest

from pool_client import BadRequest
from tests.support import images
from tests.support.waiting import eventually
from tests.warm.looking import warm_count_becomes

WARM = 'swe_pool_grants_total{start="warm"}'


async def test_a_hint_starts_containers_that_leases_then_take_once_each(own_pool, plain_image):
    server, pool = own_pool()
    assert await pool.prewarm(plain_image, 2) == 2
    assert await pool.prewarm(plain_image, 2) == 2
    warmed = set(server.containers())
    assert len(warmed) == (await pool.status()).warm == 2
    leased = set()
    for _ in range(2):
        async with pool.lease(plain_image) as box:
            leased.add(box.container_id)
            assert (await box.exec("test ! -e used && touch used")).returncode == 0
            assert "b/used" in await box.diff()
    assert leased == warmed
    await eventually(lambda: not server.containers())


@pytest.mark.slow
async def test_a_first_lease_predicts_its_siblings_and_their_evaluations(own_pool, plain_image):
    server, pool = own_pool("--warm-per-image", 2, "--network", "none")
    async with pool.lease(plain_image):
        await warm_count_becomes(pool, 3)  # Two siblings, and one evaluation on its own network.
        async with pool.lease(plain_image) as sibling:
            assert "eth0" not in (await sibling.exec("cat /proc/net/dev")).output
        script = "grep eth0 /proc/net/dev"
        verdict = await pool.evaluate("", script, image=plain_image, allow_empty_patch=True)
    assert verdict.resolved
    assert server.metrics()[WARM] == 2


async def test_a_warm_container_serves_only_requests_for_its_like(own_pool, plain_image):
    server, pool = own_pool()
    await pool.prewarm(plain_image)
    (warmed,) = server.containers()
    async with pool.lease(plain_image, memory="200m") as box:
        assert box.container_id != warmed
    async with pool.lease(f"docker.io/{plain_image}", env={"WHO": "me"}) as box:
        assert box.container_id == warmed
        assert (await box.exec("echo $WHO")).output == "me\n"


@pytest.mark.slow
async def test_spares_give_way_even_to_a_request_that_will_not_wait(own_pool, plain_image):
    server, pool = own_pool("--max-containers-per-node", 2)
    assert await pool.prewarm(plain_image, 5) == 2
    async with pool.group(plain_image, 2, memory="200m", wait=0) as boxes:
        assert set(server.containers()) == {box.container_id for box in boxes}
        assert await pool.prewarm(plain_image) == 0


@pytest.mark.slow
async def test_a_hint_gets_the_slots_of_the_batch_that_just_ended(own_pool, plain_image):
    server, pool = own_pool("--max-containers-per-node", 2, "--warm-per-image", 0)
    async with pool.group(plain_image, 2):
        pass
    assert await pool.prewarm(plain_image, 2) == 2
    async with pool.group(plain_image, 2):
        assert server.metrics()[WARM] == 2


@pytest.mark.slow
async def test_spares_age_out(own_pool, plain_image):
    server, pool = own_pool("--warm-ttl", 4)
    await pool.prewarm(plain_image)
    assert server.containers()
    await eventually(lambda: not server.containers())
    assert (await pool.status()).warm == 0


async def test_a_spare_that_died_is_not_handed_out(own_pool, plain_image):
    server, pool = own_pool()
    await pool.prewarm(plain_image)
    (warmed,) = server.containers()
    server.docker().api.remove_container(warmed, force=True)
    async with pool.lease(plain_image) as box:
        assert (await box.exec("echo alive")).output == "alive\n"


async def test_a_tag_that_moves_is_followed_past_its_spares(own_pool, plain_image, slim_image):
    server, pool = own_pool()
    api, name = server.docker().api, f"swe-pool-test/moving:{server.name}"
    try:
        api.tag(plain_image, *name.split(":"))
        await pool.prewarm(name)
        api.tag(slim_image, *name.split(":"))
        async with pool.lease(name) as box:
            assert (await box.exec("test ! -e /usr/share/doc")).returncode == 0
    finally:
        api.remove_image(name)


@pytest.mark.slow
async def test_the_login_is_worked_out_once_for_an_image_even_over_a_restart(own_pool):
    image = images.derive("counted-login", "RUN echo 'export DRAWN=$SRANDOM' >>/root/.profile")
    server, pool = own_pool()
    async with pool.group(image, 2) as boxes:
        drawn = {(await box.exec("echo ${DRAWN:?}")).output for box in boxes}
    await asyncio.to_thread(server.restart)
    async with pool.lease(image) as box:
        assert drawn == {(await box.exec("echo $DRAWN")).output}
        assert (await box.exec("echo $HOSTNAME")).output == (await box.exec("uname -n")).output


async def test_commands_in_a_rush_keep_their_own_output(box):
    await box.exec("while :; do echo noise; sleep 0.01; done &")
    for number in range(120):
        job = "(sleep 0.01; echo late) &" if number % 25 == 0 else ""
        output = (await box.exec(f"echo {number}; {job}")).output
        assert output.replace("late\n", "", bool(job)) == f"{number}\n"


async def test_groups_that_cannot_both_fit_take_turns(own_pool, plain_image):
    _, pool = own_pool("--max-containers-per-node", 3)

    async def use_group():
        async with pool.group(plain_image, 2) as boxes:
            assert (await pool.status()).total_leases == 2
            return [box.container_id for box in boxes]

    first, second = await asyncio.gather(use_group(), use_group())
    assert len({*first, *second}) == 4


async def test_a_hint_for_an_unfit_image_says_why(own_pool):
    server, pool = own_pool()
    with pytest.raises(BadRequest, match="bash"):
        await pool.prewarm(images.derive("no-bash", "RUN rm /usr/bin/bash"))
    await eventually(lambda: not server.containers())


@pytest.mark.slow
async def test_an_evaluation_starts_ahead_of_a_long_line_of_spares(own_pool, plain_image):
    server, pool = own_pool(constants={"pool_server.pool.fleet.MAX_CREATES": 1})
    hint = asyncio.create_task(pool.prewarm(plain_image, 30, memory="200m"))
    await eventually(server.containers)
    assert (await pool.evaluate("", "true", image=plain_image, allow_empty_patch=True)).resolved
    assert len(server.containers()) < 15
    hint.cancel()
