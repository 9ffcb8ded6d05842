"""The diff made from a copy of the tree gives the same files as the one made inside."""

import os
import shutil
import subprocess

import pytest

from pool_protocol.errors import TooLarge
from pool_server.sandbox import outside
from pool_server.sandbox.patches import tidy
from pool_server.sandbox.programs import program
from pool_server.sandbox.tree import Base
from tests.conformance.test_round_trip import FILE_CHANGES, LEASE_CHANGES
from tests.conformance.trees import VARIED_COMMANDS

START = """
git init -q -b main; git config user.name t; git config user.email t@example.com
echo code >calc.py; git add .; git commit -qm First
git init -q lib; echo code >lib/lib.py; git -C lib add .
git -C lib -c user.name=t -c user.email=t@example.com commit -qm First
"""
CHANGES = {
    **FILE_CHANGES,
    **LEASE_CHANGES,
    "ignored files and nested repositories": r"""
        mkdir -p out __pycache__ .a pkg/gen empty; touch run.log out/a.o __pycache__/a.pyc .a/x.log
        printf '!keep.log\n/gen\n*.tmp\n' >pkg/.gitignore; echo '!a.o' >out/.gitignore
        touch pkg/keep.log pkg/other.log pkg/gen/x pkg/deep/gen pkg/deep/y.tmp y.tmp
        git clone -q . cloned; mkfifo pipe
    """,
    "a list of exceptions": r"printf '*\n!*/\n!*.py\n' >pkg/.gitignore; touch pkg/deep/a.{py,c}",
    "patterns of every kind": r"""
        printf '%s\n' 'a/**/z' 'b/**' '!b/in' '\#x' '[^c]?.o' 'space  ' '# c' >>.gitignore
        mkdir -p a/m/n b c/a; touch a/{z,m/n/z,y} b/{in,out} c/a/z '#x' {c,d}1.o space '# c'
    """,
    "a submodule": "echo fix >>lib/lib.py; echo new >lib/new.py",
    "a hard link": "echo new >one; ln one two",
}


def run(folder, script, *args, stdin=b""):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent)}
    command = ["bash", "-c", script, "bash", *map(str, args)]
    done = subprocess.run(command, cwd=folder, env=env, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(top):
    found = (path for path in top.rglob("*") if ".git" not in path.parts)
    return {
        path.relative_to(top): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in found
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture(scope="module")
def leased(tmp_path_factory):
    """A tree, a copy to put it back from, and its base."""
    top = tmp_path_factory.mktemp("tar-diff") / "tree"
    top.mkdir()
    run(top, f"set -e; {START}{VARIED_COMMANDS}")
    saved = shutil.copytree(top, top.with_name("saved"), symlinks=True)
    return top, saved, Base.from_bytes(run(top, program("git", "capture_base"), top))


def changed(leased, script):
    top, saved, _ = leased
    shutil.rmtree(top)
    shutil.copytree(saved, top, symlinks=True)
    run(top, f"set -e; {script}")
    return top


async def from_outside(top, base):
    async def copy():
        yield run(top, "tar --sort=name -cf - .")

    return await outside.diff_of_copy(copy(), base)


@pytest.mark.parametrize("change", CHANGES)
async def test_both_diffs_give_the_same_tree(leased, tmp_path, change):
    _, saved, base = leased
    top = changed(leased, CHANGES[change].replace("/tmp/", f"{tmp_path}/"))
    patches = [
        tidy(await from_outside(top, base)).data,
        run(top, program("git", "diff"), len(base.archive), "blind", stdin=base.archive),
    ]
    trees = []
    for number, patch in enumerate(patches):
        target = shutil.copytree(saved, tmp_path / str(number), symlinks=True)
        run(target, "git apply --whitespace=nowarn", stdin=patch)
        trees.append(files(target))
    assert trees[0] == trees[1] != files(saved)


async def test_an_untouched_tree_gives_no_patch(leased):
    assert await from_outside(changed(leased, ":"), leased[2]) == ""


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_DIFF", "limit"), ("MAX_TREE", "tree is past")]
)
async def test_too_much_is_the_trees_fault(leased, monkeypatch, limit, message):
    monkeypatch.setattr(outside, limit, 100_000)
    with pytest.raises(TooLarge, match=message):
        await from_outside(changed(leased, "head -c 200000 /dev/urandom >noise"), leased[2])
