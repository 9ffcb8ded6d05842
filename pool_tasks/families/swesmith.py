"""SWE-smith's rows. An image holds a repository's clean code, and a row's `patch` makes the bug."""

import re
import shlex
from collections.abc import Iterable

from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import TestLists
from pool_protocol.verifiers.script import END_MARKER, START_MARKER, patched_paths
from pool_tasks.reversal import reverse
from pool_tasks.row import TaskRow
from pool_tasks.scripts import CONDA

NAME = "swe-smith"
_NODE_ID = re.compile(r"(?!\.\./)([^\s:]+\.\w+)::\S+")
# Their tests have pytest's names, but the makers run them, or read their log, in another way.
_UNUSUAL = ("paramiko__paramiko.", "pydantic__pydantic.", "python__mypy.")
_KEPT_TESTS = "/tmp/.swe-pool-tests.tar"

# The patch is used, not the task's branch, which some images lack. Bytecode holds the clean code,
# and the files' times would point at the bug. The commit is the same in every container.
_PREPARE = """\
set -eo pipefail
bug={bug}
git apply --whitespace=nowarn <<<"$bug" ||
    patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 <<<"$bug"
{keep_tests}
rm -f -- {hidden}
git update-index --add --remove -- {changed}
find . \\( -name __pycache__ -o -name .pytest_cache \\) -prune -exec rm -r {{}} +
git ls-files -z '*.py' | xargs -0r touch -c --
export GIT_{{AUTHOR,COMMITTER}}_{{NAME=swe-pool,EMAIL=swe-pool@localhost,DATE='946684800 +0000'}}
commit=$(git commit-tree -m 'Initial commit' "$(git write-tree)")
git init -q --template= .git/new
git pack-objects -q --revs --window=0 .git/new/.git/objects/pack/pack <<<"$commit" >/dev/null
for kept in info/exclude modules; do
    [[ ! -e .git/$kept ]] || (cd .git && cp -a --parents "$kept" new/.git)
done
mv .git/new/.git .git.new && rm -rf .git && mv .git.new .git
git symbolic-ref HEAD refs/heads/main
git update-ref HEAD "$commit"
git read-tree HEAD
"""
_EVALUATE = f"""\
tar -xf {_KEPT_TESTS} || exit
set +ux
{CONDA}
echo '{START_MARKER}'
pytest --verbose --tb=no --color=no --disable-warnings {{files}}
echo '{END_MARKER}'
"""


def recognises(row: TaskRow) -> bool:
    return "swesmith" in f"{row.repo} {row.image}".lower()


def read(row: TaskRow) -> Task:
    task = row.task()
    if row.word("eval_script") and row.word("log_parser"):  # Its user has converted it.
        return task
    bug, image = task.patch, task.image
    if image.startswith("swesmith."):  # As the first rows spelled it.
        image = f"jyangballin/{image.replace('__', '_1776_')}"
    lists = TestLists(FAIL_TO_PASS=task.FAIL_TO_PASS, PASS_TO_PASS=task.PASS_TO_PASS)
    # A doctest's file is source code, which the agent must have and may change.
    hidden = TestLists(FAIL_TO_PASS=task.FAIL_TO_PASS).protected_paths
    ids = map(_NODE_ID.fullmatch, (*lists.FAIL_TO_PASS, *lists.PASS_TO_PASS))
    files = {found[1] for found in ids if found}

    def preparation(keep_tests: str) -> str:
        return _PREPARE.format(
            bug=shlex.quote(bug.removesuffix("\n")),
            keep_tests=keep_tests,
            hidden=_words(hidden & files),
            changed=_words(hidden & files | patched_paths([bug])),
        )

    tests = _words(lists.protected_paths & files)
    environment = Environment(
        image=image,
        prepare=preparation(""),
        prepare_grading=preparation(f"tar -cf {_KEPT_TESTS} -T /dev/null -- {tests}"),
        hide_future_first=True,
    )
    how = {"log_parser": "verbose_pytest", "rule": "swebench_2", "timeout": 90, "login": False}
    script = _EVALUATE.format(files=_words(files))
    return task.model_copy(
        update={
            "patch": reverse(bug) if bug else "",
            "environment": environment,
            "verifier": lists.model_copy(update={"eval_script": script, **how}),
            "obstacle": _obstacle(task),
        }
    )


def _obstacle(task: Task) -> str | None:
    if not task.patch.strip():
        return "it is a row of SWE-smith with no patch, which is what makes its bug"
    if re.search(r"(?m)^(GIT binary patch|Binary files .* differ)$", task.patch):
        return "it is a row of SWE-smith whose patch changes a binary file"
    in_python = any(path.endswith(".py") for path in patched_paths([task.patch]))
    if not (in_python and all(map(_NODE_ID.fullmatch, task.FAIL_TO_PASS))):
        return "it is a row of SWE-smith, of which only Python that pytest tests is implemented"
    if task.instance_id.startswith(_UNUSUAL):
        return "SWE-smith runs this repository's tests in a way that swe-pool does not implement"
    return None


def _words(paths: Iterable[str]) -> str:
    """In the order in which pytest would find them."""
    return shlex.join(sorted(paths, key=lambda path: path.split("/")))
