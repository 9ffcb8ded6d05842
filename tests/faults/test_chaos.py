"""A short form of `make chaos`, and proof that its counters count."""

from contextlib import closing

import pytest

from benchmarks.chaos import single
from benchmarks.chaos.driver import Run
from benchmarks.chaos.episode import announce
from benchmarks.chaos.witness import Witness
from pool_client import Pool
from tests.support.proxy import LossyProxy


@pytest.mark.slow
def test_nothing_runs_twice_leaks_or_is_misjudged_under_chaos():
    tally = single.run(episodes=16, at_once=4, seed=1, period=4, ttl=6)
    assert tally.passed, tally.report()
    assert all(tally.faults.values()), tally.report()
    assert tally.finished >= 16 - tally.faults["workers killed"] - 2 * 3, tally.report()


@pytest.mark.slow
async def test_every_counter_shows_a_pool_that_breaks_its_promise(start_pool, plain_image):
    # It forgets keys at once, has a Python that cannot start, and holds a container for nobody.
    server = start_pool(
        "--env", "PYTHONHOME=/nowhere", constants={"pool_server.pool.calls.KEY_TTL": 0.001}
    )
    await Pool(server.url).request("POST", "/allocate", {"image": plain_image})
    with LossyProxy(server.url) as proxy:
        proxy.drop_next("/exec", 4)
        tally = Run(proxy.url, [server], plain_image, seed=1).play(2, 2, [], settle=0)
    assert tally.run_twice and tally.leaked and tally.wrong_verdicts, tally.report()
    assert len(tally.wrong_verdicts) == sum(story.episode.right for story in tally.stories)
    assert not tally.passed


async def test_a_second_run_is_still_known_after_its_container_is_removed(server, box):
    witness = Witness([server.docker])
    witness.watch(box.container_id)
    for mark in ("twice", "once", "twice"):
        await box.exec(announce(mark))
    with closing(server.docker()) as client:
        client.api.remove_container(box.container_id, force=True)
    assert witness.runs() == {"twice": 2, "once": 1}
