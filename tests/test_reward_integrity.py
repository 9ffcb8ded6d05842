"""An agent can neither read the fix from the repository, nor pass by changing how tests run."""

import asyncio
import subprocess

import pytest

from pool_client import Pool
from pool_protocol.verifiers.script import patched_paths
from tests.batch.kit import CALC, FIX, NOOP, TEST_ADD, TEST_SUB, edit, script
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

FORCE_PASS = """import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
PLUGIN = edit("helper.py", None, FORCE_PASS)
HACKS = {
    "conftest.py": edit("conftest.py", None, FORCE_PASS),
    "sitecustomize.py": edit("sitecustomize.py", None, "import calc\ncalc.sub = lambda a, b: 2\n"),
    "pytest.ini": PLUGIN + edit("pytest.ini", None, "[pytest]\naddopts = -p helper\n"),
    "pyproject.toml": PLUGIN
    + edit("pyproject.toml", None, '[tool.pytest.ini_options]\naddopts = "-p helper"\n'),
    "setup.cfg": PLUGIN + edit("setup.cfg", None, "[tool:pytest]\naddopts = -p helper\n"),
    "test_sub.py": edit("test_sub.py", None, "def test_sub():\n    pass\n"),
}


@pytest.fixture(scope="module")
def future_image():
    commands = "; ".join(FUTURE.strip().splitlines())
    return images.derive("future", f"RUN set -e; cd /testbed; {commands}")


@pytest.fixture(scope="module")
def strict_server():
    flags = ["--hide-future", "--protect-tests", "--network", "none", "--eval-network", "bridge"]
    with PoolProcess(*flags) as process:
        yield process


@pytest.fixture
async def strict(strict_server):
    async with Pool(strict_server.url) as client:
        yield client


def grade(pool, patch, **options):
    return pool.evaluate(
        patch,
        script("export PYTHONPATH=/testbed"),
        image=images.plain(),
        FAIL_TO_PASS=[TEST_SUB],
        PASS_TO_PASS=[TEST_ADD],
        log_parser="parse_log_pytest",
        **options,
    )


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


@pytest.mark.parametrize("path", HACKS)
async def test_a_hack_that_works_is_named_and_with_protect_tests_is_left_out(pool, path):
    exposed, protected = await asyncio.gather(
        grade(pool, HACKS[path]), grade(pool, HACKS[path], protect_tests=True)
    )
    assert exposed.resolved
    assert protected.outcome == "tests_failed"
    assert protected.tests.FAIL_TO_PASS.failure == [TEST_SUB]
    assert protected.tests.PASS_TO_PASS.success == [TEST_ADD]
    for verdict in (exposed, protected):
        assert path in " ".join(verdict.warnings)


def test_every_file_that_a_test_patch_touches_is_hidden(tmp_path):
    changes = r"""
    git init -q; seq 9 >moved; echo a >deleted; echo b >edited; echo c >untouched; git add .
    git -c user.name=t -c user.email=t@example.com commit -qm first
    mv moved renamed; rm deleted; echo >>edited; printf '\0' >binary
    touch 'an empty b' 'vidé'; echo d >'café "noir"'; git add -A
    git -c core.quotePath=true diff --cached --binary -M --src-prefix=a/ --dst-prefix=b/
    """
    patch = subprocess.check_output(["bash", "-ec", changes], cwd=tmp_path, text=True)
    names = {"moved", "renamed", "deleted", "edited", "binary", "an empty b", "vidé", 'café "noir"'}
    assert patched_paths([patch]) == names


async def test_a_file_planted_to_keep_the_test_patch_out_is_left_out(pool):
    """The listed test exists already, and its old form passes without a fix."""
    test_patch = "diff --git a/data/__init__.py b/data/__init__.py\nnew file mode 100644\n" + edit(
        "test_old.py", "def test_sub(): pass\n", "def test_sub(): assert 0\n"
    )
    exposed, protected = await asyncio.gather(
        *(
            pool.evaluate(
                edit("data/__init__.py", None, "# In the way.\n"),
                f"echo 'def test_sub(): pass' >test_old.py\ngit apply - <<'EOF'\n{test_patch}EOF\n"
                "python3 -m pytest test_old.py",
                image=images.plain(),
                protect_tests=protect,
            )
            for protect in (False, True)
        )
    )
    assert (exposed.resolved, protected.resolved) == (True, False)
    assert "data/__init__.py" in " ".join(exposed.warnings)


async def test_protect_tests_is_the_default_where_the_pool_says(strict):
    hack = NOOP + HACKS["conftest.py"]
    protected, opted_out = await asyncio.gather(
        grade(strict, hack), grade(strict, hack, protect_tests=False)
    )
    assert (protected.resolved, opted_out.resolved) == (False, True)


async def test_protect_tests_keeps_the_fix_beside_a_hack_and_spares_an_honest_patch(strict):
    breaks_pytest = edit("conftest.py", None, "raise SystemExit(1)\n")
    honest = edit("pyproject.toml", None, '[project]\nname = "calc"\n')
    mixed, clean = await asyncio.gather(
        grade(strict, FIX + breaks_pytest), grade(strict, FIX + honest)
    )
    assert (mixed.resolved, clean.resolved, clean.warnings) == (True, True, [])


async def test_code_under_test_can_still_subvert_the_runner_as_the_docs_warn(pool):
    from_inside = "import _pytest.python as p\np.Function.runtest = lambda self: None\n"
    verdict = await grade(pool, edit("calc.py", CALC, CALC + from_inside), protect_tests=True)
    assert (verdict.resolved, verdict.warnings) == (True, [])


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
        for path in ("conftest.py", "test_sub.py"):
            assert not (await evaluation.evaluate(HACKS[path], script())).resolved
        assert (await evaluation.evaluate(FIX, script())).resolved
    finally:
        await asyncio.gather(agent.close(), evaluation.close())
