"""`setup` and `/fork`, which keep a container's files as an image."""

import asyncio

import pytest

from pool_client import BadRequest
from tests.support import images
from tests.support.waiting import eventually
from tests.warm.looking import made_images

DRAW = "echo $SRANDOM >drawn; echo '# set up' >>calc.py"


async def drawn_by(pool, image, setup):
    async with pool.lease(image, setup=setup) as box:
        assert await box.diff() == ""
        return (await box.exec("cat drawn")).output


@pytest.mark.slow
async def test_setup_runs_once_for_an_image_and_script(own_pool, slim_image):
    server, pool = own_pool("--max-containers-per-node", 2)
    drawn = set(await asyncio.gather(*(drawn_by(pool, slim_image, DRAW) for _ in range(3))))
    assert len(drawn) == len(made_images(server)) == 1
    await asyncio.to_thread(server.restart)
    assert await drawn_by(pool, slim_image, DRAW) in drawn
    assert await drawn_by(pool, slim_image, f"{DRAW}\ntrue") not in drawn
    assert server.terminate() == 0
    assert not made_images(server)


@pytest.mark.slow
async def test_a_submission_is_graded_on_what_setup_made(own_pool, slim_image):
    _, pool = own_pool("--max-containers-per-node", 1)
    async with pool.lease(slim_image, setup="touch /made") as box:
        await box.exec("echo new >new; touch /agent")
        assert (await box.submit("test -e /made -a -e new -a ! -e /agent")).resolved


async def test_a_failing_setup_returns_its_output_and_keeps_nothing(own_pool, slim_image):
    server, pool = own_pool()
    with pytest.raises(BadRequest, match=r"(?s)exited with 7.*out\nerr"):
        async with pool.lease(slim_image, setup="touch x; echo out; echo err >&2; exit 7"):
            pass
    await eventually(lambda: not server.containers())
    assert not made_images(server)


async def test_forks_have_the_files_and_the_base_but_not_the_processes(own_pool, slim_image):
    server, pool = own_pool()
    async with pool.lease(slim_image, env={"WHO": "parent"}) as parent:
        await parent.exec("echo '# edit' >>calc.py; touch /outside; sleep 600 &")
        patch = await parent.diff()
        async with parent.fork(2) as (left, right):
            await parent.exec("touch later")
            assert (await parent.exec("pgrep sleep")).returncode == 0
            await parent.close()
            assert (await left.exec("ls /outside; pgrep sleep; echo $WHO")).output == (
                "/outside\nparent\n"
            )
            await left.exec("echo left >left")
            assert await right.diff() == patch
            async with left.fork(1) as (leaf,):
                await left.close()
                await right.close()
                await asyncio.to_thread(server.restart)
                assert (await pool.status()).total_leases == 1
                both = await leaf.diff()
                assert patch in both
                assert "+left" in both
                assert made_images(server)
                assert (await leaf.submit("test -e left -a ! -e /outside")).resolved
    await eventually(lambda: not made_images(server), what="the snapshots to go")


async def test_a_snapshot_that_would_miss_the_tree_is_refused(pool):
    async with pool.lease(images.derive("tree-in-volume", "VOLUME /testbed")) as box:
        with pytest.raises(BadRequest, match="volume at /testbed"):
            async with box.fork(1):
                pass


@pytest.mark.slow
async def test_a_snapshot_never_takes_an_untagged_image_of_the_users_with_it(own_pool, slim_image):
    server, pool = own_pool()
    api = server.docker().api
    container = api.create_container(slim_image)
    untagged = api.commit(container)["Id"]
    api.remove_container(container)
    async with pool.lease(untagged) as box, box.fork(1):
        assert made_images(server)
    await eventually(lambda: not made_images(server))
    api.remove_image(untagged, noprune=True)  # It raises if the image is gone.


@pytest.mark.slow
async def test_commands_that_start_during_a_fork_all_run(own_pool, slim_image):
    """Each needs a channel of its own, which Docker cannot start in a container that it pauses."""
    _, pool = own_pool()

    async def fork(box):
        async with box.fork(1) as (copy,):
            return await copy.exec("true")

    async def command(box, delay):
        await asyncio.sleep(delay)
        return await box.exec("sleep 2")

    async with pool.lease(slim_image) as box:
        results = await asyncio.gather(*(command(box, step / 20) for step in range(12)), fork(box))
    assert {result.returncode for result in results} == {0}
