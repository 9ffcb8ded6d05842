"""An agent can neither read the fix from the repository, nor pass by changing how tests run."""

import asyncio

import pytest

from pool_client import Pool
from tests.batch.kit import FIX, script
from tests.support import images
from tests.support.pools import PoolProcess

HOLDERS = ["branch", "tag", "annotated", "remote", "reflog", "stash", "note", "packed", "loose"]
# Each holder keeps a blob that reads "fix in HOLDER". /hashes names them for the test.
FUTURE = """
git config user.name t; git config user.email t@example.com
git tag v1; git tag -a -m old v1-annotated; git commit -q --allow-empty -m Second
start=$(git symbolic-ref --short HEAD)
blob() { echo "fix in $1" >fix.txt; echo "$1 $(git hash-object -w fix.txt)" >>/hashes; }
later() { git checkout -q --detach $start; blob $1; git add fix.txt; git commit -qm "$1"; }
later branch; git branch later
later tag; git tag v2
later annotated; git tag -a -m new v3
later remote; git update-ref refs/remotes/origin/main HEAD
git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
later packed; git branch packed; git gc -q; git branch -qD packed
later reflog; git checkout -q $start
blob stash; git add fix.txt; git stash -q
blob note; git notes add -F fix.txt
blob loose; rm fix.txt
echo "# Uncommitted in the image." >>test_calc.py
"""
READABLE = """
while read -r holder hash; do git cat-file -e $hash 2>/dev/null && echo $holder; done </hashes; :
"""
INTERFACES = "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs -n1 | sed 's/^/has /'"


@pytest.fixture(scope="module")
def future_image():
    commands = "; ".join(FUTURE.strip().splitlines())
    return images.derive("future", f"RUN set -e; cd /testbed; {commands}")


@pytest.fixture(scope="module")
def strict_server():
    flags = ["--hide-future", "--network", "none", "--eval-network", "bridge"]
    with PoolProcess(*flags) as process:
        yield process


@pytest.fixture
async def strict(strict_server):
    async with Pool(strict_server.url) as client:
        yield client


async def readable(box):
    return sorted((await box.exec(READABLE)).output.split())


async def test_hide_future_leaves_no_way_to_the_fix_and_keeps_the_past(pool, future_image):
    async with pool.lease(future_image, hide_future=True) as box:
        assert await readable(box) == []
        everything = await box.exec("git cat-file --batch-all-objects --batch | grep -ac 'fix in'")
        assert everything.output == "0\n"
        past = await box.exec("git log --all --reflog --format=%s; git tag; git stash list")
        assert past.output.split("\n") == ["Second", "Initial commit", "v1", "v1-annotated", ""]
        assert (await box.exec("git fsck --no-progress && git status -s")).output == (
            " M test_calc.py\n"
        )
        assert await box.diff() == ""
    async with pool.lease(future_image) as box:
        assert await readable(box) == sorted(HOLDERS)


async def test_the_future_is_hidden_once_an_image_and_by_default_where_the_pool_says(
    strict, future_image
):
    async def pack(**options):
        async with strict.lease(future_image, **options) as box:
            written = await box.exec("stat -c '%n %y' .git/objects/pack/*.pack")
            return await readable(box), written.output

    first, second, opted_out = await asyncio.gather(pack(), pack(), pack(hide_future=False))
    assert first == second
    assert first[0] == []
    assert opted_out[0] == sorted(HOLDERS)


async def test_an_agent_can_be_cut_off_while_its_evaluation_is_not(strict, plain_image):
    async with strict.lease(plain_image) as box:
        agent = (await box.exec(INTERFACES)).output
        await box.exec("echo >>calc.py")
        submitted = (await box.submit(INTERFACES)).output
    assert "has lo" in agent
    assert "has eth0" not in agent
    assert "has eth0" in submitted


async def test_an_unchanged_worker_gets_every_default(strict, future_image):
    """It sends no option of ours, and marks an evaluation's lease only by its id."""

    async def allocate(instance_id):
        body = {"image": future_image, "instance_id": instance_id}
        return strict.attach((await strict.request("POST", "/allocate", body))["lease_id"])

    agent, evaluation = await asyncio.gather(allocate("task"), allocate("task__eval"))
    try:
        assert await readable(agent) == []
        assert "has eth0" not in (await agent.exec(INTERFACES)).output
        assert "has eth0" in (await evaluation.exec(INTERFACES)).output
        assert (await evaluation.evaluate(FIX, script())).resolved
    finally:
        await asyncio.gather(agent.close(), evaluation.close())
