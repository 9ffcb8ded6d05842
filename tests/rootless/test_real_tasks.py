"""The official harness's verdicts, from `swe-pool eval` run by a user who has no Docker."""

import json
import subprocess

import pytest

from tests.rootless.test_bare_account import swe_pool


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("project", ["django", "sympy", "pytest-dev", "psf"])
def test_a_real_task_gets_the_official_verdicts(bare_account, shared, project):
    tasks = read_rows(shared / "tasks/tasks.jsonl")
    task = next(each for each in tasks if each["instance_id"].startswith(project))
    if subprocess.run(["docker", "inspect", task["image"]], capture_output=True).returncode:
        pytest.skip("needs the images that build.py beside the tasks builds")
    task["image"] = bare_account.provide(task["image"])
    predictions = read_rows(shared / "tasks/predictions.jsonl")
    own = [each for each in predictions if each["instance_id"] == task["instance_id"]]
    own = [each | {"model_name_or_path": "samples"} for each in own]
    (bare_account.home / "task.jsonl").write_text(json.dumps(task))
    (bare_account.home / "patches.jsonl").write_text("\n".join(map(json.dumps, own)))

    files = ("--tasks", "task.jsonl", "--predictions", "patches.jsonl", "--out", project)
    done = swe_pool(bare_account, "eval", *files, SWE_POOL_EVAL_NETWORK="none")
    assert done.returncode == 0 and "Using the rootless runtime" in done.stdout, done.stdout
    results = read_rows(bare_account.home / project / "results.jsonl")[1:]
    verdicts = [each["verdict"] for each in sorted(results, key=lambda each: each["trial"])]
    expected = ["resolved" if each["expected_resolved"] else "tests_failed" for each in own]
    assert [each["outcome"] for each in verdicts] == expected
