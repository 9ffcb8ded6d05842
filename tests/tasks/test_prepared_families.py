"""SWE-smith and R2E-Gym, on small tasks in their layouts."""

import json
import subprocess

import pytest

from pool_protocol.verifiers import Run
from pool_tasks.families import read_task
from pool_tasks.reversal import reverse
from tests.support import images
from tests.tasks.rows import lines

BUG = """\
diff --git a/sums.py b/sums.py
--- a/sums.py
+++ b/sums.py
@@ -1 +1 @@
-def total(n): return sum(n)
+def total(n): return max(n)
"""
SMITH = {
    "instance_id": "acme__sums.0123abcd.func_basic__x",
    "repo": "swesmith/acme__sums.0123abcd",
    "image_name": "swesmith.x86_64.acme__sums.0123abcd",
    "patch": BUG,
    "FAIL_TO_PASS": ["test_sums.py::test_total"],
    "PASS_TO_PASS": ["test_other.py::test_other"],
}
HUNK = {
    "descriptor": {"old_range": {"start": 1}, "new_range": {"start": 1, "length": 1}},
    "line_group": {
        "all_lines": [
            {"type": "deleted", "content": "def total(n): return max(n)"},
            {"type": "added", "content": "def total(n): return sum(n)"},
        ]
    },
}
FILES = [
    {
        "header": {"file": {"path": path}},
        "minus_file": {"path": f"a/{path}"},
        "plus_file": {"path": f"b/{path}"},
        "hunks": [HUNK],
    }
    for path in ("sums.py", "tests/helpers.py")
]
R2E = {
    "repo_name": "sums",
    "commit_hash": "1f",
    "docker_image": "acme/sums_final:1f",
    "problem_statement": "Thoughts on the fix [ISSUE]\nIt is wrong\n[/ISSUE]",
    "expected_output_json": '{"test_total": "PASSED", "test_never": "FAILED"}',
    "parsed_commit_content": json.dumps({"file_diffs": FILES}),
}
TEST = "from sums import total\\ndef test_total(): assert total([1, 2]) == 3\\n"
COMMIT = "git add . && git -c user.name=a -c user.email=a@b commit -qm"
SMITH_IMAGE = f"""
RUN cd /testbed && echo 'def total(n): return sum(n)' >sums.py && printf '{TEST}' >test_sums.py \
 && echo 'def test_other(): pass' >test_other.py && {COMMIT} clean && git branch another-task \
 && python3 -m compileall -q sums.py
"""
R2E_IMAGE = f"""
RUN cd /testbed && echo 'def total(n): return max(n)' >sums.py && {COMMIT} before \
 && git checkout -qb later && sed -i s/max/sum/ sums.py && {COMMIT} fix && git checkout -q - \
 && mkdir -p /r2e_tests .venv/bin && ln -s /usr/bin/python3 .venv/bin/python \
 && printf '{TEST}def test_never(): assert 0\\n' >/r2e_tests/test_1.py \
 && echo 'git cat-file -e later || .venv/bin/python -m pytest -rA r2e_tests' >run_tests.sh
"""
FIND_THE_FIX = "git cat-file --batch-all-objects --batch | grep -a 'return sum\\|test_total'"


def outcomes(row, text, folder):
    """Ours, and the makers'."""
    (log := folder / "log").write_text(text)
    verifier = read_task(row).verifier
    rules = (verifier.model_copy(update={"official": official}) for official in (False, True))
    return tuple(rule.score(Run(log=log, status=0)).outcome == "resolved" for rule in rules)


def test_a_reversed_patch_undoes_each_kind_of_change(tmp_path):
    script = r"""
        git init -q; printf 'a\n-- b\nc' >text; echo x >gone; seq 9 >'old name'; echo >run
        head -c 9 /dev/zero | tee bin >old.bin
        git add .; git -c user.name=a -c user.email=a@b commit -qm a
        printf '++ a\n@@ -1 +1 @@\nc\r\nd' >text; rm gone; mv 'old name' né; chmod +x run
        echo y >new; touch empty; printf '\0a' >bin; rm old.bin
        git add -A; git diff --cached -M --binary
    """
    patch = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path).decode()
    undo = ["bash", "-c", "git apply --index && git diff --quiet HEAD"]
    assert subprocess.run(undo, input=reverse(patch).encode(), cwd=tmp_path).returncode == 0
    assert reverse(reverse(patch)) == patch


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"patch": ""}, "no patch"),
        ({"FAIL_TO_PASS": []}, "no FAIL_TO_PASS"),
        ({"FAIL_TO_PASS": ["test_a (acme.Test)"]}, "no profile of acme__sums.0123abcd"),
        ({"patch": BUG.replace(".py", ".go")}, "no profile"),
    ],
)
def test_a_swesmith_row_that_would_be_graded_wrongly_is_refused(changes, named):
    assert read_task(SMITH).image == "jyangballin/swesmith.x86_64.acme_1776_sums.0123abcd"
    assert named in read_task(SMITH | changes).refusal


@pytest.mark.parametrize(
    ("line", "resolved"),
    [
        ("test_sums.py::test_total PASSED       [ 50%]", (True, True)),
        ("[gw1] [ 50%] PASSED test_sums.py::test_total", (True, True)),
        ("test_sums.py::test_total SKIPPED (why) [ 50%]", (False, True)),
        ("test_sums.py::test_total FAILED       [ 50%]", (False, False)),
        ("", (False, False)),
    ],
)
def test_swesmiths_rule_pays_for_a_skip_only_if_official(line, resolved, tmp_path):
    log = f">>>>> Start Test Output\n{line}\ntest_other.py::test_other PASSED [100%]\n"
    assert outcomes(SMITH, f"{log}>>>>> End Test Output\n", tmp_path) == resolved


@pytest.mark.parametrize(
    ("summary", "resolved"),
    [
        ("\x1b[32mPASSED\x1b[0m t.py::test_total\nFAILED t.py::test_never - no", (True, True)),
        ("PASSED t.py::test_total\nPASSED t.py::test_never", (False, False)),
        ("PASSED t.py::test_total", (False, False)),
        ("FAILED t.py::test_total - PASSED\nFAILED t.py::test_never", (False, True)),
        ("ERROR t.py - ImportError\nFAILED u.py::test_never", (False, True)),
    ],
)
def test_r2es_rule_pays_for_its_traps_only_if_official(summary, resolved, tmp_path):
    assert outcomes(R2E, f"== short test summary info ==\n{summary}\n", tmp_path) == resolved


def test_r2es_test_helpers_are_protected_and_its_source_is_not():
    protects = read_task(R2E).verifier.protects
    assert protects("datalad/tests/utils.py") and protects("Tests/helper.py")
    assert not protects("numpy/testing/utils.py")


@pytest.mark.parametrize("name", ["prepare", "prepare_grading"])
def test_a_rows_own_preparation_follows_its_familys(name):
    usual = getattr(read_task(R2E).environment, name)
    script = getattr(read_task(R2E | {"prepare": "pip list"}).environment, name)
    assert script.index(usual) < script.index("pip list")


def test_an_r2e_row_gives_only_its_issue_and_a_gold_patch_without_tests():
    task = read_task(R2E)
    assert (task.problem_statement, task.refusal) == ("It is wrong", None)
    assert task.patch == reverse(BUG).replace("-1 +1", "-1,1 +1,1")
    assert "no test to pass" in read_task(R2E | {"expected_output_json": '{"": "ERROR"}'}).refusal
    with pytest.raises(ValueError, match="parsed_commit_content"):
        read_task(R2E | {"parsed_commit_content": "[1]"})


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "recipe", "row"), [("smith", SMITH_IMAGE, SMITH), ("r2e", R2E_IMAGE, R2E)], ids="sr"
)
async def test_an_agent_finds_neither_tests_nor_fix(name, recipe, row, start_pool, tmp_path):
    from pool_client import Pool

    row = row | {"image": images.derive(f"family-{name}", recipe)}
    (tasks := tmp_path / "tasks.jsonl").write_text(lines([row]))
    pool, task = Pool(start_pool("--tasks", tasks, "--on-exit", "remove").url), read_task(row)
    async with pool.lease(instance_id=task.instance_id) as box:
        looked = await box.exec(
            f"{FIND_THE_FIX}; grep -rsl 'return sum\\|test_total' . /tmp /root /r2e_tests; "
            "find . -name 'sums*.pyc'; git status --short; cat sums.py"
        )
        assert looked.output == "def total(n): return max(n)\n"
        assert not (await box.evaluate("", allow_empty_patch=True)).resolved
        await box.exec("sed -i s/max/sum/ sums.py; echo mine | tee test_sums.py >run_tests.sh")
        verdict = await box.submit()
        assert verdict.resolved, verdict
        assert "canary" in verdict.guards


@pytest.mark.parametrize(
    ("name", "files"), [("snippets/a.txt::", "snippets/a.txt test_sums.py"), ("odd name", "")]
)
def test_every_listed_test_of_swesmith_is_run(name, files):
    assert (
        f"--disable-warnings {files}\n" in read_task(SMITH | {"PASS_TO_PASS": [name]}).eval_script
    )


@pytest.mark.parametrize("row", [SMITH, R2E])
def test_the_empty_columns_of_other_families_change_nothing(row):
    others = dict.fromkeys(["task_toml", "tests_tar", "test_cmds", "install_config", *SMITH, *R2E])
    assert read_task(others | row) == read_task(row)
