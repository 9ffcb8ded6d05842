"""`prepare`, which gives each task its own tree in the containers of one image."""

import asyncio

import pytest

from pool_client import BadRequest
from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import choose_verifier
from tests.support.waiting import eventually
from tests.warm.looking import made_images, warm_count_becomes


def task_of(image, word):
    environment = Environment(
        image=image,
        prepare=f"echo {word} >word; echo once >>/count # a secret",
        prepare_grading=f"echo {word} | tee word >/hidden",
        hide_future=False,
    )
    script = 'test "$(cat word)" = "$(cat /hidden; echo fixed)"'
    return Task(
        instance_id=word, environment=environment, verifier=choose_verifier(eval_script=script)
    )


@pytest.mark.slow
async def test_tasks_share_an_images_warm_containers_and_make_no_layer(own_pool, slim_image):
    server, pool = own_pool("--max-containers-per-node", 2, "--warm-per-image", 0)
    one, two = task_of(slim_image, "one"), task_of(slim_image, "two")
    assert await pool.prewarm(None, 2, task=one) == 2
    async with (
        pool.lease(task=one) as first,
        pool.lease(task=two) as second,
    ):
        assert (await pool.status()).warm == 0
        for box, word in ((first, "one"), (second, "two")):
            seen = await box.exec("cat word /count; ls /hidden 2>&-; grep -rs 'a secre[t]' /tmp")
            assert (seen.output, await box.diff()) == (f"{word}\nonce\n", "")
        await first.exec("echo fixed >>word")
        with pytest.raises(BadRequest, match="not prepared for two"):
            await first.submit(task=two)
        assert (await first.submit(task=one)).resolved
    assert not made_images(server)


@pytest.mark.slow
async def test_a_second_task_of_an_image_predicts_a_third(own_pool, slim_image):
    _, pool = own_pool("--no-hide-future", "--warm-per-image", 1)
    for word in ("one", "two"):
        async with pool.group(slim_image, 2, prepare=f": {word}"):
            pass
    await warm_count_becomes(pool, 2)  # One to grade in, and one for a rollout.


async def test_a_preparation_that_fails_gives_no_lease_and_no_verdict(own_pool, slim_image):
    server, pool = own_pool("--no-hide-future")
    with pytest.raises(BadRequest, match=r"(?s)prepare: the script exited with 7.*why"):
        async with pool.lease(slim_image, prepare="echo why; exit 7"):
            pass
    with pytest.raises(BadRequest, match="prepare_grading: the script exited with 1"):
        await pool.evaluate(
            "", "true", image=slim_image, prepare_grading="false", allow_empty_patch=True
        )
    await eventually(lambda: not server.containers())


@pytest.mark.slow
async def test_a_preparation_sees_the_future_and_outlasts_forks_and_restarts(own_pool, slim_image):
    server, pool = own_pool()
    commit = "git -c user.name=a -c user.email=a@b commit -qam"
    setup = (
        f"git checkout -qb later; for n in 1 2; do echo '#' $n >>calc.py; {commit} step$n; done; "
        "git checkout -q -"
    )
    options = {"setup": setup, "prepare": "git checkout -q later~; echo once >>/count"}
    async with pool.lease(slim_image, hide_future=True, **options) as box:
        log = (await box.exec("git log --all --format=%s; echo '# edit' >>calc.py")).output
        assert ("step1" in log, "step2" in log) == (True, False)
        patch = await box.diff()
        assert patch.endswith("\n # 1\n+# edit\n")
        await asyncio.to_thread(server.restart)
        async with box.fork() as (fork,):
            assert ((await fork.exec("cat /count")).output, await fork.diff()) == ("once\n", patch)
            await fork.exec("rm -rf .git")
            assert (await fork.submit("grep -q edit calc.py && grep -q '# 1' calc.py")).resolved
