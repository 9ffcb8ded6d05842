"""An agent cannot read the fix from a repository, wherever the image keeps one."""

import pytest

from pool_client import BadRequest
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


def image_with(name, commands, then=""):
    lines = "; ".join(line for line in (TOOLS + commands).splitlines() if line)
    return images.derive(f"history-{name}", f"RUN set -e; {lines}\n{then}", parent="base")


async def with_the_fix(box, repositories):
    return (await box.exec(WITH_THE_FIX.format(repositories), cwd="/")).output.split()


async def test_every_repository_is_cleaned_though_none_is_at_cwd(pool):
    image = image_with("places", PLACES)
    async with pool.lease(image, hide_future=False) as box:
        assert await with_the_fix(box, REPOSITORIES) == REPOSITORIES.split()
    async with pool.lease(image, hide_future=True) as box:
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
    async with pool.lease(image, cwd="/task", hide_future=True) as box:
        assert await with_the_fix(box, "/task /main /clone") == []
        assert (await box.exec("cat /{task,main,clone}/code")).output == "old /main\n" * 3
    with pytest.raises(BadRequest, match="ahead of /task: name the task's folder"):
        async with pool.lease(image, hide_future=True):
            pass


@pytest.mark.slow
async def test_test_data_and_a_package_cache_are_left_alone(pool):
    image = image_with(
        "fixtures",
        "past /other; future /other; git clone -q --bare /other /cache.git; past /testbed\n"
        "cp -r /other/.git /testbed/data.git; rm -rf /other\n"
        "git -C /testbed add .; git -C /testbed commit -qm Data",
    )
    async with pool.lease(image, hide_future=True) as box:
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
        async with pool.lease(image, cwd="/app", hide_future=True):
            pass


async def test_an_image_with_no_repository_still_leases(pool):
    async with pool.lease(images.base(), hide_future=True) as box:
        assert (await box.exec("echo here", cwd="/")).output == "here\n"
