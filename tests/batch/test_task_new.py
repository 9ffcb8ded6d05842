"""`swe-pool task new`, on a small repository whose history has every awkward kind of commit."""

import json
import subprocess

import pytest

from eval_scripts.commits import Repository, Unfit
from pool_client import SyncPool
from pool_tasks import TaskError, TaskSet
from tests.batch import kit

OLD_TEST = "import calc\n\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
# Its name differs in each run, so no list could hold it.
FLAKY = """
import os, pytest
@pytest.mark.parametrize("name", [os.urandom(8).hex()])
def test_flaky(name): pass
"""
FIXED = {
    "calc.py": kit.CALC + kit.SUB,
    "tests/test_a b.py": kit.HIDDEN_TEST + FLAKY,
    "tests/données.bin": b"\0\xff",
    "latin 1.txt": b"caf\xe9\r\n",
}


def git(folder, *arguments, **options):
    command = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
    return subprocess.run(command, check=True, capture_output=True, **options).stdout.decode()


def commit(folder, message, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    git(folder, "add", "-A")
    git(folder, "commit", "-m", message)
    git(folder, "tag", message.split()[0])


@pytest.fixture
def shop(tmp_path):
    git(tmp_path, "init", "-b", "main", folder := tmp_path / "shop")
    commit(folder, "root", {"calc.py": kit.CALC, "tests/test_add.py": OLD_TEST})
    commit(folder, "tests alone", {"tests/test_add.py": f"{OLD_TEST}# Why.\n"})
    git(folder, "checkout", "-b", "side")
    commit(folder, "fix the lack of sub\n\nIt is needed.", FIXED)
    git(folder, "checkout", "main")
    git(folder, "merge", "--no-ff", "side", "-m", "merge")
    git(folder, "tag", "merge")
    commit(folder, "docs", {"README": "Later."})
    commit(folder, "tidy", {"calc.py": kit.CALC + kit.SUB + "\n", "tests/test_add.py": OLD_TEST})
    return folder


def split(folder, revision):
    repository = Repository(folder / "tests")
    [found] = repository.commits([revision])
    return repository.split(found, lambda paths: {p for p in paths if p.startswith("tests/")})


def test_a_fix_and_its_tests_make_up_the_commit_whatever_the_files_are(shop):
    fix, tests = split(shop, "fix")
    assert split(shop, "merge") == (fix, tests)
    assert "test_sub" not in fix
    git(shop, "checkout", "fix~")
    for patch in (tests, fix):
        git(shop, "apply", "--index", input=json.loads(json.dumps(patch)).encode())
    assert git(shop, "write-tree") == git(shop, "rev-parse", "fix^{tree}")


@pytest.mark.parametrize(
    ("revision", "reason"),
    [("root", "no parent"), ("tests", "only tests"), ("fix..merge", "merge"), ("docs", "no test")],
)
def test_a_commit_that_cannot_be_a_task_says_why(shop, revision, reason):
    with pytest.raises(Unfit, match=reason):
        split(shop, revision)


@pytest.mark.parametrize("revision", ["nothing", "docs..root", "--all"])
def test_a_wrong_revision_is_an_error(shop, revision):
    with pytest.raises(TaskError, match=revision):
        split(shop, revision)


@pytest.mark.parametrize("image", ["nothing", "later files", "older clone", "later clone"])
def test_a_container_gets_the_parents_code_whatever_its_image_holds(shop, tmp_path, image):
    (box := tmp_path / "box").mkdir()
    held = []
    if image != "nothing":
        branch = "root" if image == "older clone" else "main"
        git(box, "clone", "--no-local", "--single-branch", "--no-tags", "-b", branch, shop, ".")
        (box / ".git/info/exclude").write_text("__pycache__\n")
        held = git(box, "cat-file", "--batch-all-objects", "--batch-check").split()
    if image.startswith("later"):
        (box / "__pycache__").mkdir()
        (box / "__pycache__/calc.pyc").write_text("the fix")
    if image == "later files":
        (box / ".git").rename(tmp_path / "gone")
        held = []
    parent = git(shop, "rev-parse", "fix~").strip()
    script = Repository(shop).checkout_script(parent, str(box), held)
    subprocess.run(["bash", "-c", script], cwd=box, check=True)
    assert ("PACK" in script) == (image != "later clone")
    assert git(box, "log", "-1", "--format=%s") == "tests alone\n"
    assert git(box, "status", "--short", "--ignored") == ""
    git(box, "fsck")


@pytest.mark.slow
def test_a_range_gives_rows_that_an_agent_can_solve_and_a_rerun_adds_none(shop, server, slim_image):
    out = shop.with_name("tasks.jsonl")
    new = ["task", "new", "--repo", shop, "--image", slim_image, "--out", out, "--url", server.url]
    new += ["--test-command", "python3 -m pytest -v", "--repeats", "2"]
    done = kit.run(*new, "--commit", "root..main")
    assert "tidy: skipped (the tests that it seems to fix are flaky)" in done.stderr
    assert "1 FAIL_TO_PASS, 1 PASS_TO_PASS, 4 flaky dropped" in done.stderr
    assert "1 kept" in kit.run(*new, "--commit", "fix").stdout
    with TaskSet.open(out) as tasks:
        [task] = tasks
    assert task.FAIL_TO_PASS == ["tests/test_a b.py::test_sub"]
    assert task.problem_statement == "fix the lack of sub\n\nIt is needed."
    with SyncPool(server.url).lease(**task.environment.model_dump(exclude_none=True)) as box:
        stored = box.exec("git cat-file --batch-all-objects --batch; grep -r sub calc.py tests")
        assert "def add" in stored.output
        assert "def sub" not in stored.output and "test_sub" not in stored.output
        box.write_file("calc.py", kit.CALC + kit.SUB)
        assert box.submit(task=task).resolved


@pytest.mark.slow
def test_validate_obeys_a_rows_options_on_a_pool_of_its_own(tmp_path, slim_image):
    limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    checks = f'[ "$WORD $PWD" = "yes /src" ] && {limit} | grep -x {40 << 30}'
    options = {"image": slim_image, "setup": "mv /testbed /src", "cwd": "/src", "memory": "40g"}
    options |= {"env": {"WORD": "yes"}, "eval_script": None, "repo": None, "log_parser": None}
    rows = [
        kit.task(
            "shop__cart-1", test_command=f"{checks} && python3 -m pytest -v --color=yes", **options
        ),
        kit.task("shop__cart-2", test_command="sleep 600", timeout=1, **options),
    ]
    tasks, out = kit.save(tmp_path / "tasks.jsonl", rows), tmp_path / "out"
    kit.run("validate", "--tasks", tasks, "--out", out, "--repeats", "1")
    assert kit.report(out, "validation.json")["sound"] == ["shop__cart-1"]
    verdicts = {(r["instance_id"][-1], r["trial"]): r["verdict"] for r in kit.results(out)}
    assert verdicts["2", "gold-1"]["outcome"] == "timeout"
    assert {"protect_tests", "canary"} <= set(verdicts["1", "gold-1"]["guards"])
