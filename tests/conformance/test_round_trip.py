"""Whatever the agent did, its diff gives the same bytes and executable bits in another lease."""

import pytest

from tests.conformance.shell import sh
from tests.conformance.trees import evaluate_tree, tree_after, tree_of

EDIT = "echo '# edited' >>calc.py; echo new >new.txt; rm bare.txt"
COMMIT = "git add --all; git commit --quiet --message work"
GIT_STATE = "find .git/{index*,config,HEAD,refs} -type f -exec cksum {} + | sort"

FILE_CHANGES = {
    "files of every kind": r"""
        printf 'one\r\n2\r\nthree\r\nmixed\n' >crlf.txt; printf 'new\r\n' >new-crlf.txt
        printf 'd\351j\340\n' >>latin1.txt; printf '\351\n' >new-latin1.txt
        printf '\0\3' >>data.bin; head -c 100000 /dev/urandom >new.bin
        ln -sfn pkg link; ln -s /no/such/target dangling
        echo more >>'pkg/deep/résumé final.txt'; echo new >'新 "quoted" name '
        echo new >$'line\nbreak'; echo new >$'caf\351.txt'; echo new >./-rf; echo new >':(top)*'
        printf ', still' >>bare.txt; truncate -s -1 calc.py; echo 'trailing  ' >>run.sh
        echo edited >>kept.log
    """,
    "a change beside Latin-1 context": "sed -i '1i ascii' latin1.txt",
    "a link whose target is not UTF-8": r"ln -s $'caf\351' latin1-link",
    "only a delete": "rm calc.py",
    "only a rename": "mv pkg/numbers.txt numbers.txt",
    "only a mode change": "chmod +x calc.py; chmod -x run.sh",
    "only an empty new file": "touch empty",
    "files, links and folders change places": """
        rm calc.py; mkdir calc.py; echo inside >calc.py/file; rm -r pkg; echo flat >pkg
        rm link; echo regular >link; ln -sf run.sh bare.txt
    """,
    "text that looks like a patch": r"""
        printf 'diff --git a/x b/x\n--- a/x\n+++ b/x\nBinary files a/x and b/x differ\n' >notes
        printf '[swe-pool: 5 bytes of output truncated]\nGIT binary patch\n\n\n' >>notes
    """,
    "attributes that convert files": r"""
        printf '* text=auto eol=crlf ident\n*.py -diff\n' >.gitattributes
        printf '$Id: kept $\nlf\n' >lf.txt; printf 'four\r\n' >>crlf.txt; echo '#' >>calc.py
    """,
}
# These change the repository, or depend on the files' times as leased.
LEASE_CHANGES = {
    "the same size and mtime": """
        git status; touch -r calc.py /tmp/stamp
        printf X | dd of=calc.py conv=notrunc; touch -r /tmp/stamp calc.py
    """,
    "a commit on another branch": f"git checkout -qb other; {EDIT}; {COMMIT}; echo more >>new.txt",
    "a switch to an earlier commit": "git checkout --quiet HEAD~",
    "gc after rewriting history": f"""
        {EDIT}; git checkout --quiet --orphan fresh; {COMMIT}; git branch -D main
        git reflog expire --expire=now --all; git gc --quiet --prune=now
    """,
    "no .git": f"{EDIT}; rm -rf .git",
    "a new .git": f"{EDIT}; rm -rf .git; git init --quiet",
}


@pytest.fixture(scope="module")
def reused(pool, varied_image):
    with pool.lease(varied_image) as box:
        sh(box, "cp -a /testbed /root/leased")
        yield box


@pytest.fixture
def agent(reused):
    """A lease that earlier tests have used, with its files put back."""
    sh(reused, "set -e; find /testbed -mindepth 1 -delete; cp -a /root/leased/. /testbed")
    return reused


def assert_survives(box, change, judge):
    leased = tree_of(box)
    sh(box, f"set -e; {change}")
    expected, patch = tree_of(box), box.diff()
    assert expected != leased
    assert "\ufffd" not in patch.encode().decode()
    assert evaluate_tree(judge, patch)[0] == expected


@pytest.mark.slow
@pytest.mark.parametrize("change", FILE_CHANGES)
def test_a_change_of_files_survives_the_round_trip(agent, judge, change):
    assert_survives(agent, FILE_CHANGES[change], judge)


@pytest.mark.slow
@pytest.mark.parametrize("change", LEASE_CHANGES)
def test_a_change_in_a_new_lease_survives_the_round_trip(pool, varied_image, judge, change):
    with pool.lease(varied_image) as box:
        assert_survives(box, LEASE_CHANGES[change], judge)


def test_files_that_are_not_utf8_go_as_binary_patches_and_the_rest_as_text(agent):
    sh(agent, r"printf '\351\n' >>latin1.txt; echo '# café' >>calc.py")
    _, text, latin1 = agent.diff().split("diff --git ")
    assert "+# café\n" in text
    assert "GIT binary patch" in latin1


def test_the_agents_index_and_config_are_neither_used_nor_changed(pool, varied_image, judge):
    settings = """
        git add calc.py; git update-index --assume-unchanged run.sh; echo '# hidden' >>run.sh
        chmod +x crlf.txt; printf 'four\\r\\n' >>crlf.txt; echo new.txt >/tmp/ignore
        for scope in --local --global --system; do
            git config $scope color.ui always; git config $scope diff.noprefix true
            git config $scope diff.external false; git config $scope diff.context 0
            git config $scope core.autocrlf true; git config $scope core.fileMode false
            git config $scope core.excludesFile /tmp/ignore
        done
        touch .git/index.lock
    """
    with pool.lease(varied_image) as box:
        sh(box, f"set -e; {EDIT}; {settings}")
        expected, state = tree_of(box), sh(box, GIT_STATE)
        patch = box.diff()
        assert sh(box, GIT_STATE) == state
    assert evaluate_tree(judge, patch)[0] == expected


def test_each_diff_starts_from_the_tree_as_leased(pool, varied_image):
    with pool.lease(varied_image) as box:
        sh(box, EDIT)
        first = box.diff()
        assert "+# edited" in first
        sh(box, f"{COMMIT}; git gc --quiet --prune=now")
        assert box.diff() == first
        sh(box, "git reset --quiet --hard HEAD~")
        assert box.diff() == ""
        sh(box, f"{EDIT}; rm -rf .git")
        assert box.diff() == first


def test_ignored_files_empty_folders_and_nested_repositories_are_left_out(agent, judge):
    sh(agent, EDIT)
    expected = tree_of(agent)
    sh(
        agent,
        "set -e; mkdir empty out __pycache__; touch run.log out/a.o __pycache__/calc.pyc\n"
        "git clone --quiet . cloned; git init --quiet pkg/unborn; touch pkg/unborn/file",
    )
    patch = agent.diff()
    assert patch.count("diff --git") == 3
    assert evaluate_tree(judge, patch)[0] == expected


def test_an_idle_agents_diff_is_empty_in_an_image_with_uncommitted_work(pool, dirty_image):
    with pool.lease(dirty_image) as box:
        assert len(sh(box, "git status --short").splitlines()) == 6
        assert box.diff() == ""


@pytest.mark.slow
@pytest.mark.parametrize("wreck", ["true", "git gc --quiet --prune=now", "rm -rf .git"])
def test_evaluate_keeps_the_images_uncommitted_work(pool, dirty_image, wreck):
    with pool.lease(dirty_image) as box:
        sh(box, f"echo '# mine' >>calc.py; echo mine >>generated.txt; {wreck}")
        expected, patch = tree_of(box), box.diff()
    assert {"out/product.o", "native.so", "staged.txt"} <= expected.keys()
    assert patch.count("diff --git") == 2
    assert tree_after(pool, dirty_image, patch) == expected
