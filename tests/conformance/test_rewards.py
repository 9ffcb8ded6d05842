"""What an image or an agent can do to the reward, on every runtime."""

import json

import pytest

from pool_client import BadRequest
from tests.conformance.shell import sh

_LAYOUT = r"""
mkdir /opt/tools; printf '#!/bin/sh\necho found\n' >/opt/tools/tool; chmod +x /opt/tools/tool
cp /opt/tools/tool /opt/tools/patch; : >.git/info/exclude
export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=t
git init -q /tmp/lib; seq 9 >/tmp/lib/lib.py; git -C /tmp/lib add .; git -C /tmp/lib commit -qm Lib
git -c protocol.file.allow=always submodule -q add /tmp/lib lib; git commit -qm Lib; rm -r /tmp/lib
git commit -q --allow-empty -m 'The fix'; git branch later; git reset -q --hard HEAD~
echo agent:x:1000:1000::/home/agent:/bin/bash >>/etc/passwd; mkdir /home/agent
chown -R 1000:1000 /home/agent /testbed
"""
LAYOUT = f"RUN {json.dumps(['bash', '-ec', _LAYOUT])}\nENV PATH=/opt/tools:$PATH\nUSER agent"
MARKED = """
: '>>>>> Start Test Output'
grep fixed calc.py && echo >>calc.py
: '>>>>> End Test Output'
true
"""
FIX = "echo '# fixed' >>calc.py"
WRECKS = {
    "no programs": "rm -rf /usr/bin",
    # On some storage drivers this ends the container too.
    "no libc": ": >$(ldd /bin/bash | grep -o '/.*/libc.so.6'); echo >/proc/1/fd/3",
}


@pytest.fixture(scope="module")
def laid_out(derive):
    """Its USER owns the tree, which has a submodule, a later commit, and nothing to ignore."""
    return derive("laid-out", LAYOUT)


def test_the_future_is_hidden_from_the_agent_and_from_its_evaluation(pool, laid_out):
    with pool.lease(laid_out) as box:
        assert sh(box, "git log --all --reflog --format=%s") == "Lib\nInitial commit\n"
        sh(box, f"{FIX}; git commit -qam Mine; git gc -q")
        verdict = box.submit("grep fixed calc.py && git log --all --reflog --format=%s")
    assert (verdict.resolved, verdict.output) == (True, "# fixed\nLib\nInitial commit\n")


def test_a_tool_on_the_images_own_path_is_found(pool, laid_out):
    with pool.lease(laid_out) as box:
        assert sh(box, f"{FIX}; tool; type -P patch") == "found\n/opt/tools/patch\n"
        assert box.submit("grep -q fixed calc.py && tool").output == "found\n"


def test_a_fix_in_a_submodule_is_graded_and_caches_are_left_out(pool, laid_out):
    with pool.lease(laid_out) as box:
        sh(box, "python3 -m pytest -q; test -d __pycache__; cd lib; echo fixed | tee -a lib.py new")
        patch = box.diff()
        headers = [line for line in patch.splitlines() if line.startswith("+++")]
        assert headers == ["+++ b/lib/lib.py", "+++ b/lib/new"]
        assert " 9\n+fixed\n" in patch
        assert box.submit("grep fixed lib/lib.py && grep fixed lib/new").resolved


@pytest.mark.slow
def test_root_can_write_where_the_images_user_owns_the_tree(backend, pool, laid_out):
    with pool.lease(laid_out) as box:
        assert sh(box, f"{FIX}; whoami; echo ~") == "agent\n/home/agent\n"
        assert sh(box, "grep CapEff /proc/self/status").split()[1] == "0" * 16
        if backend.can_become_root:
            assert sh(box, "echo >>test_calc.py; whoami", user="root") == "root\n"
            assert box.submit(MARKED).resolved


@pytest.mark.slow
def test_a_repository_of_roots_is_cleaned_for_another_user_or_refused(backend, pool, derive):
    image = derive(
        "roots-future",
        "RUN git commit -q --allow-empty -m Fix && git reset -q --hard HEAD~\nUSER 1000",
    )
    if backend.can_become_root:
        with pool.lease(image) as box:
            log = "git -c safe.directory=/testbed --git-dir=.git log --reflog --format=%s; id -u"
            assert sh(box, log) == "Initial commit\n1000\n"
    else:
        with pytest.raises(BadRequest, match="repository at /testbed"), pool.lease(image):
            pass


def test_100_mb_fit_in_shared_memory(common_box):
    sh(common_box, "head -c 100M /dev/zero >/dev/shm/batch && rm /dev/shm/batch")


@pytest.mark.slow
@pytest.mark.parametrize("wreck", WRECKS)
def test_a_wrecked_container_is_graded_if_its_files_can_be_copied(backend, box, wreck):
    sh(box, FIX)
    box.exec(WRECKS[wreck], timeout=10)
    verdict = box.submit("grep fixed calc.py")
    expected = ("resolved", 1) if backend.can_copy else ("forfeited", 0)
    assert (verdict.outcome, verdict.reward) == expected
