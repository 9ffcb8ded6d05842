"""SWE-smith's rows. An image holds a repository's clean code, and a row's `patch` makes the bug."""

import re
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pool_protocol.task import Environment, Task
from pool_protocol.verifiers import TestLists, swesmith_profiles
from pool_protocol.verifiers.script import END_MARKER, START_MARKER, patched_paths
from pool_tasks.reversal import reverse
from pool_tasks.row import TaskRow
from pool_tasks.scripts import CONDA, quoted, without_stubs

NAME = "swe-smith"
_NODE_ID = re.compile(r"(?!\.\./)([^\s:]+\.\w+)::\S*")  # pygments' snippets have no name.
# Their tests have pytest's names, but the makers run them, or read their log, in another way.
_UNUSUAL = ("paramiko__paramiko.", "pydantic__pydantic.", "python__mypy.")
_KEPT_TESTS = "/tmp/.swe-pool-tests.tar"
_PRINTS_REPORTS = re.compile(r"(find [^;&|]+ -exec) cat \{\}")
_TESTS_NAMED = 20

# The patch is used, not the task's branch, which some images lack. Bytecode holds the clean code.
# The commit is the same in every container.
_PREPARE = """\
set -eo pipefail
bug={bug}
git apply --whitespace=nowarn <<<"$bug" ||
    patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 <<<"$bug"
{keep_tests}
rm -f -- {hidden}
git update-index --add --remove -- {changed}
find . \\( -name __pycache__ -o -name .pytest_cache \\) -prune -exec rm -r {{}} +
{touch}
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
{{before}}
echo '{START_MARKER}'
{{tests}}
echo '{END_MARKER}'
"""


class _Testing(NamedTuple):
    before: str
    command: str
    hidden: set[str]
    """The files that the agent does not get."""
    kept: set[str]
    """The files that grading puts back."""
    suffixes: list[str]
    verifier: dict[str, Any]
    find_hidden: str = ""
    """A line that puts more such files in the shell's array `hidden`."""


def recognises(row: TaskRow) -> bool:
    return "swesmith" in f"{row.repo} {row.image}".lower()


def read(row: TaskRow) -> Task:
    task = row.task()
    if row.word("eval_script") and row.word("log_parser"):  # Its user has converted it.
        return task
    bug, image = without_stubs(task.patch), task.image
    if image.startswith("swesmith."):  # As the first rows spelled it.
        image = f"jyangballin/{image.replace('__', '_1776_')}"
    lists = TestLists(FAIL_TO_PASS=task.FAIL_TO_PASS, PASS_TO_PASS=task.PASS_TO_PASS)
    changed, obstacle = patched_paths([bug]), None
    testing = _by_pytest(lists)
    if not bug.strip():
        obstacle = "it is a row of SWE-smith with no patch, which is what makes its bug"
    elif not _is_plain_pytest(task, changed):
        try:
            testing = _by_profile(task, bug, lists)
        except LookupError as lack:
            obstacle = f"it is a row of SWE-smith that plain pytest does not test, and {lack}"

    found = ' "${hidden[@]}"' * bool(testing.find_hidden)

    def preparation(keep_tests: str, touch: str) -> str:
        return _PREPARE.format(
            bug=shlex.quote(bug.removesuffix("\n")),
            keep_tests=testing.find_hidden + keep_tests,
            hidden=_words(testing.hidden) + found,
            changed=_words(testing.hidden | changed) + found,
            touch=touch,
        )

    # The files' times would point at the bug. In grading, new times would only rebuild everything.
    sources = _words(f"*{suffix}" for suffix in testing.suffixes)
    touch = f"git ls-files -z {sources} | xargs -0r touch -c --"
    keep = f"tar -cf {_KEPT_TESTS} -T /dev/null -- {_words(testing.kept)}{found}"
    environment = Environment(
        image=image,
        prepare=preparation("", touch),
        prepare_grading=preparation(keep, touch * (testing.suffixes == [".py"])),
        hide_future_first=True,
    )
    script = _EVALUATE.format(before=testing.before, tests=testing.command)
    has_statement = row.word("problem_statement")
    statement = task.problem_statement if has_statement else _statement(task.FAIL_TO_PASS)
    how = {"eval_script": script, "login": False, **testing.verifier}
    return task.model_copy(
        update={
            "problem_statement": statement,
            "patch": reverse(bug) if bug else "",
            "environment": environment,
            "verifier": lists.model_copy(update=how),
            "obstacle": obstacle,
        }
    )


def _is_plain_pytest(task: Task, changed: set[str]) -> bool:
    return (
        any(path.endswith(".py") for path in changed)
        and all(map(_NODE_ID.fullmatch, task.FAIL_TO_PASS))
        and not task.instance_id.startswith(_UNUSUAL)
    )


def _by_pytest(lists: TestLists) -> _Testing:
    listed = lists.FAIL_TO_PASS + lists.PASS_TO_PASS
    files = _files_of(listed)
    # A test whose file is not known is run only by the whole suite.
    chosen = _words(files) if all(map(_NODE_ID.fullmatch, listed)) else ""
    return _Testing(
        before=CONDA,
        command=f"pytest --verbose --tb=no --color=no --disable-warnings {chosen}",
        # A doctest's file is source code, which the agent must have and may change.
        hidden=TestLists(FAIL_TO_PASS=lists.FAIL_TO_PASS).protected_paths & files,
        kept=lists.protected_paths & files,
        suffixes=[".py"],
        verifier={"log_parser": "verbose_pytest", "rule": "swebench_2", "timeout": 90},
    )


def _by_profile(task: Task, bug: str, lists: TestLists) -> _Testing:
    name = task.repo.rpartition("/")[2] or task.instance_id.rpartition(".")[0]
    profile, changed = swesmith_profiles.profile(name), patched_paths([bug])
    listed = lists.FAIL_TO_PASS + lists.PASS_TO_PASS
    instance = dict(lists) | {"instance_id": f"{name}.task", "patch": bug}
    targets, others, find_hidden = list[str](), list[str](), ""
    if ".go" in profile.exts:  # The makers clone the repository to look these up.
        functions = "".join(f"func {test.partition('/')[0]}(\n" for test in lists.FAIL_TO_PASS)
        find_hidden = (
            f"mapfile -d '' hidden < <(git grep -lzF -f - -- '*_test.go' "
            f"<<<{shlex.quote(functions.strip() or 'func (')})\n"
        )
    else:
        targets, others = profile.get_test_files(instance)
    try:
        command = profile.get_test_cmd(instance)[0]
    except Exception as error:  # One profile reads the patch.
        raise LookupError(f"its profile gives no test command: {error!r}") from None
    if command.endswith(" -k"):  # mypy's takes the names from a column that rows do not have.
        command += " " + shlex.quote(" or ".join(test.rpartition("::")[2] for test in listed))
    sources = changed | (_files_of(listed) - lists.protected_paths)  # Such as a doctest's.
    suffixes = sorted({*profile.exts, *(PurePosixPath(path).suffix for path in changed)} - {""})
    return _Testing(
        # The image's build left reports of the clean code, which a failed build would print.
        before="\n".join(f"{find} rm -f {{}} +" for find in _PRINTS_REPORTS.findall(command)),
        command=f"bash -o pipefail -c {quoted(command)}",
        hidden=set(targets) - sources,
        kept={*targets, *others} - sources,
        suffixes=suffixes,
        find_hidden=find_hidden,
        verifier={
            "log_parser": swesmith_profiles.PARSER + name,
            "rule": "swesmith",
            "timeout": profile.timeout,
            "bug_paths": sorted(changed),
            "source_suffixes": suffixes,
        },
    )


def _files_of(tests: list[str]) -> set[str]:
    return {found[1] for found in map(_NODE_ID.fullmatch, tests) if found}


def _statement(targets: list[str]) -> str:
    """Many rows have none, and an agent that is told nothing can only fail."""
    more = len(targets) - _TESTS_NAMED
    return (
        "A bug in this repository makes the tests below fail. Their files may have been removed. "
        "Find the bug and fix it.\n\n"
        + "".join(f"- {name}\n" for name in targets[:_TESTS_NAMED])
        + f"- and {more} more\n" * (more > 0)
    )


def _words(paths: Iterable[str]) -> str:
    """In the order in which pytest would find them."""
    return shlex.join(sorted(paths, key=lambda path: path.split("/")))
