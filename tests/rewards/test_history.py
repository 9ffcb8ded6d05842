"""An agent cannot read the fix from a repository, wherever the image keeps one."""

import asyncio
from contextlib import closing

import docker
import pytest

from pool_client import BadRequest, Pool
from pool_server.pool import image_cache
from pool_server.pool.store import Store
from tests.support import images

# `past DIR` makes a repository, and `future DIR` gives it a later commit on a branch.
TOOLS = """
git config --global user.name t; git config --global user.email t@example.com
git config --global protocol.file.allow always
past() { git init -q $1; echo "old $1" >$1/code; git -C $1 add .; git -C $1 commit -qm "Old $1"; }
fix() { echo "the fix" >$1/code; git -C $1 commit -qam Fix; }
future() { fix $1; git -C $1 branch later; git -C $1 reset -q --hard HEAD~; }
"""
PLACES = """
past /app; future /app
past /srv/a/b/c/deep; future /srv/a/b/c/deep
past /lib1; git -C /app submodule -q add /lib1 sub; git -C /app commit -qm Sub; rm -rf /lib1
future /app/sub
past /app/stray; future /app/stray
past /main; future /main; git -C /main worktree add -q --detach /linked
git -C /main worktree add -q /gone later; rm -rf /gone
past /origin; future /origin; git clone -q --bare /origin /mirror.git
git -C /mirror.git symbolic-ref HEAD refs/heads/later
git clone -q --shared /origin /borrower
git init -q /unborn; git -C /unborn fetch -q /origin later
git -C /origin config uploadpack.allowFilter true
git clone -q --filter=blob:none file:///origin /partial; git -C /partial show -q origin/later:code
git clone -q --depth 1 --no-single-branch file:///origin /shallow
mkdir -p /cache/empty/.git /vendored; touch /cache/.git; echo "gitdir: ../lost" >/vendored/.git
"""
REPOSITORIES = (
    "/app /srv/a/b/c/deep /app/sub /app/stray /main /linked /origin /mirror.git /borrower /unborn "
    "/partial /shallow"
)
WITH_THE_FIX = """
for each in {}; do
    git -C $each cat-file --batch-all-objects --batch 2>&1 | grep -aq 'the fix' && echo $each
done; :
"""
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


@pytest.fixture(scope="module")
def future_image():
    commands = "; ".join(FUTURE.strip().splitlines())
    return images.derive("future", f"RUN set -e; cd /testbed; {commands}")


async def readable(box):
    return sorted((await box.exec(READABLE)).output.split())


def image_with(name, commands, then=""):
    lines = "; ".join(line for line in (TOOLS + commands).splitlines() if line)
    return images.derive(
        f"history-{name}", f"WORKDIR /\nRUN set -e; rm -rf /testbed; {lines}\n{then}"
    )


async def with_the_fix(box, repositories):
    return (await box.exec(WITH_THE_FIX.format(repositories), cwd="/")).output.split()


async def test_hide_future_leaves_no_way_to_the_fix_and_keeps_the_past(pool, future_image):
    async with pool.lease(future_image) as box:
        assert await readable(box) == []
        everything = await box.exec("git cat-file --batch-all-objects --batch | grep -ac 'fix in'")
        assert everything.output == "0\n"
        past = await box.exec("git log --all --reflog --format=%s; git tag; git stash list")
        assert past.output.split("\n") == ["Second", "Initial commit", "v1", "v1-annotated", ""]
        assert (await box.exec("git fsck --no-progress && git status -s")).output == (
            " M test_calc.py\n"
        )
        assert await box.diff() == ""
    async with pool.lease(future_image, hide_future=False) as box:
        assert await readable(box) == sorted(HOLDERS)


def image_of(box):
    with closing(docker.from_env()) as engine:
        return engine.api.inspect_container(box.container_id)["Image"]


@pytest.mark.slow
async def test_an_unchanged_worker_shares_one_cleaned_image_with_its_evaluation(pool, future_image):
    async def allocate(instance_id):
        body = {"image": future_image, "instance_id": instance_id}
        return pool.attach((await pool.request("POST", "/allocate", body))["lease_id"])

    boxes = one, other, evaluation = await asyncio.gather(*map(allocate, ("a", "a", "a__eval")))
    try:
        written = "stat -c '%n %y' .git/objects/pack/*.pack"
        assert (await one.exec(written)).output == (await other.exec(written)).output
        assert (await readable(one), await readable(evaluation)) == ([], [])
        await one.exec("echo '# fixed' >>calc.py; echo '# fixed' >>test_calc.py")
        script = "grep fixed calc.py && grep -A1 Uncommitted test_calc.py | grep fixed"
        assert (await evaluation.evaluate(await one.diff(), script, protect_tests=False)).resolved
    finally:
        await asyncio.gather(*(box.close() for box in boxes))


@pytest.mark.slow
async def test_the_tests_see_later_history_only_if_their_script_names_it(pool, future_image):
    async def sees_it(script, **options):
        script += "\ngit rev-list --all --not HEAD | grep ."
        verdict = await pool.evaluate(
            "", script, image=future_image, allow_empty_patch=True, **options
        )
        return verdict.resolved

    assert not await sees_it("git checkout HEAD test_calc.py")
    assert await sees_it("git checkout -q later -- test_calc.py")
    assert await sees_it(":", official=True)


@pytest.mark.slow
async def test_with_nothing_to_hide_one_container_serves_the_first_lease_and_none_is_checked_again(
    start_pool, slim_image
):
    server = start_pool("--max-containers-per-node", 1)
    # The search would be one more command on the lease's stream, and so use up process ids.
    next_pid = "echo $$"
    async with Pool(server.url).lease(slim_image, wait=0) as box:
        first = int((await box.exec(next_pid)).output)
        with closing(docker.from_env()) as engine:
            assert image_of(box) == engine.images.get(slim_image).id
    server.kill()
    server.start()
    async with Pool(server.url).lease(slim_image) as box:
        assert int((await box.exec(next_pid)).output) < first


@pytest.mark.slow
async def test_the_operator_can_opt_out_and_a_request_back_in_with_one_slot(
    start_pool, future_image
):
    pool = Pool(start_pool("--no-hide-future", "--max-containers-per-node", 1).url)
    async with pool.lease(future_image) as box:
        assert await readable(box) == sorted(HOLDERS)
    async with pool.lease(future_image, hide_future=True) as box:
        assert await readable(box) == []


@pytest.mark.slow
async def test_a_repository_in_a_volume_is_cleaned_in_each_container(pool):
    image = image_with("volume", "past /testbed; future /testbed", "VOLUME /testbed")
    async with pool.lease(image) as box:
        assert await with_the_fix(box, "/testbed") == []
        await box.exec("echo fixed >>code")
        assert (await box.submit("grep fixed code")).resolved


async def test_only_a_lease_of_an_earlier_release_gets_its_old_base(tmp_path):
    store = Store(tmp_path, None)
    cache, keep = image_cache.ImageCache(store), "INSERT INTO facts VALUES (?, 0, ?)"
    try:
        await store.execute(keep, "1 image base /testbed", b"/testbed\0old")
        assert (await cache.leased_base("image", "/testbed", "/testbed")).archive == b"old"
        assert await cache.base("image", "/testbed", "/testbed") is None
    finally:
        await store.close()


@pytest.mark.slow
async def test_every_repository_is_cleaned_though_none_is_at_cwd(pool):
    image = image_with("places", PLACES)
    async with pool.lease(image, hide_future=False) as box:
        assert await with_the_fix(box, REPOSITORIES) == REPOSITORIES.split()
    async with pool.lease(image) as box:
        assert await with_the_fix(box, REPOSITORIES) == []
        check = f"set -e; for each in {REPOSITORIES}; do git -C $each fsck --no-progress; done"
        checked = await box.exec(check, cwd="/")
        assert checked.returncode == 0, checked.output
        past = await box.exec("git -C /linked log --format=%s; git -C /app/sub status -s", cwd="/")
        assert past.output == "Old /main\n"


@pytest.mark.slow
async def test_another_checkout_of_the_task_goes_back_to_its_start(pool):
    image = image_with(
        "ahead",
        "past /main; fix /main; git clone -q /main /clone\n"
        "git -C /main worktree add -q --detach /task HEAD~",
    )
    async with pool.lease(image, cwd="/task") as box:
        assert await with_the_fix(box, "/task /main /clone") == []
        assert (await box.exec("cat /{task,main,clone}/code")).output == "old /main\n" * 3
    with pytest.raises(BadRequest, match="ahead of /task: name the task's folder"):
        async with pool.lease(image):
            pass


@pytest.mark.slow
async def test_test_data_and_a_package_cache_are_left_alone(pool):
    image = image_with(
        "fixtures",
        "past /other; future /other; git clone -q --bare /other /cache.git; past /testbed\n"
        "cp -r /other/.git /testbed/data.git; rm -rf /other\n"
        "git -C /testbed add .; git -C /testbed commit -qm Data",
    )
    async with pool.lease(image) as box:
        assert await with_the_fix(box, "/cache.git") == ["/cache.git"]
        assert (await box.exec("git status -s")).output == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("no-git", "rm /usr/bin/git", "the image has no git"),
        ("bad-config", "echo '[' >>/app/.git/config", "bad config"),
        ("bad-head", "printf '%040d\\n' 1 >/app/.git/HEAD", "Not a valid object"),
    ],
)
async def test_a_repository_that_cannot_be_cleaned_is_an_error(pool, name, damage, cause):
    image = image_with(name, f"past /app; future /app; {damage}")
    with pytest.raises(BadRequest, match=rf"(?s){cause}.*the repository at /app\b"):
        async with pool.lease(image, cwd="/app"):
            pass


@pytest.mark.slow
async def test_an_image_with_no_find_is_cleaned_too(pool):
    image = image_with("no-find", "past /srv/a/b; future /srv/a/b; rm /usr/bin/find")
    async with pool.lease(image) as box:
        assert await with_the_fix(box, "/srv/a/b") == []


async def test_an_image_with_no_repository_still_leases(pool):
    async with pool.lease(images.base()) as box:
        assert (await box.exec("echo here", cwd="/")).output == "here\n"
