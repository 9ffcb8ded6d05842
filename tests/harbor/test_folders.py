"""Reading Harbor's task folders, and scoring what their scripts leave."""

import os
import random

import pytest

from pool_protocol.verifiers import Run
from pool_tasks import TaskError, TaskSet, folders
from tests.harbor.kit import write_task

TXT, JSON = "/logs/verifier/reward.txt", "/logs/verifier/reward.json"
BEGAN = "=== test session starts ===\n"


def read(folder):
    with TaskSet.open(folder) as tasks:
        (task,) = tasks
    return task


def test_task_toml_gives_the_folder_users_limits_and_networks(tmp_path):
    toml = """
    agent = {timeout_sec = 90.0, user = 1000, network_mode = "no-network"}
    verifier = {timeout_sec = 30, user = "root", env = {MODE = "${MODE:-a b}"}}
    environment = {docker_image = "acme/x:1", workdir = "/w", cpus = 2, memory = "2G"}
    """
    task = read(write_task(tmp_path / "one", toml))
    assert (task.instance_id, task.problem_statement) == ("one", "Write the answer.\n")
    assert task.environment.model_dump(exclude_defaults=True) == {
        "image": "acme/x:1",
        "cwd": "/w",
        "user": "1000",
        "cpus": 2,
        "memory": 2 << 30,
        "time_limit": 90,
        "network": "none",
        "grading_network": "public",
    }
    assert (task.verifier.timeout, task.verifier.user, task.refusal) == (30, "root", None)
    assert "export MODE='a b'" in task.eval_script


@pytest.mark.parametrize(
    ("toml", "files", "named"),
    [
        ("", {"environment/docker-compose.yaml": ""}, "compose"),
        ("[[steps]]\nname = 'a'", {"instruction.md": None}, "several steps"),
        ("verifier.environment_mode = 'separate'", {}, "separate container"),
        ("verifier.environment.cpus = 1", {}, "separate container"),
        ("artifacts = ['/app/out']", {}, "(artifacts)"),
        ("environment.gpus = 1", {}, "a GPU"),
        ("environment.os = 'windows'", {}, "environment.os"),
        ("environment = 3", {}, "task.toml: environment"),
        ("agent.timeout_sec = -1", {}, "time_limit"),
        ("verifier.env.KEY = '${API_KEY}'", {}, "KEY takes its value from the host"),
        ("agent = {network_mode = 'allowlist', allowed_hosts = ['*.a.test']}", {}, "*.a.test"),
        ("", {"tests/test.sh": None}, "no tests/test.sh"),
        ("", {"environment/Dockerfile": None}, "no environment/Dockerfile"),
        ("", {"environment/Dockerfile": "FROM a\nENTRYPOINT serve"}, "ENTRYPOINT"),
        ("", {"tests/big": random.Random(0).randbytes(2 << 20)}, "pack to more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_obeyed_is_refused_by_name(tmp_path, monkeypatch, toml, files, named):
    monkeypatch.setattr(folders, "MAX_PACKED", 1 << 20)
    write_task(tmp_path / "odd", toml, files=files)
    write_task(tmp_path / "usual")
    with TaskSet.open(tmp_path) as tasks:
        assert tasks["odd"].refusal.startswith("odd cannot be graded")
        assert named in tasks["odd"].refusal
        assert tasks["usual"].refusal is None


def test_a_link_out_of_the_folder_is_not_followed_and_bad_toml_is_named(tmp_path):
    folder = write_task(tmp_path / "task", files={"instruction.md": None})
    (tmp_path / "private").write_text("private")
    (folder / "instruction.md").symlink_to(tmp_path / "private")
    assert "leaves the task's folder" in read(folder).refusal
    (folder / "task.toml").write_text("[")
    with pytest.raises(TaskError, match=r"task/task\.toml"):
        read(folder)


def test_an_images_name_follows_the_content_of_its_folder_alone(tmp_path):
    first = read(write_task(tmp_path / "a")).image
    other = write_task(tmp_path / "b", files={"tests/more": ""})
    os.utime(other / "environment/Dockerfile", (1, 1))
    assert read(other).image == first
    (other / "environment/Dockerfile").chmod(0o755)
    assert read(other).image != first


@pytest.mark.parametrize(
    ("results", "reward"),
    [
        ({TXT: "0.25\n"}, 0.25),
        ({TXT: "1", JSON: '{"reward": 0.5, "speed": 9}'}, 0.5),
        ({JSON: '{"accuracy": 1}'}, 1),
        *(({TXT: text}, None) for text in ("", "nan", "inf", "passed")),
        *(({TXT: "1", JSON: text}, None) for text in ("", '{"a":1,"b":1}', '"1"', "1e999", "[]")),
        ({}, None),
    ],
)
def test_the_reward_is_a_finite_number_or_there_is_none(tmp_path, results, reward):
    verifier = read(write_task(tmp_path, files={"tests/test.sh": "check"})).verifier
    (log := tmp_path / "log").touch()
    score = verifier.score(Run(log=log, status=9, results=results))
    assert (None if score.outcome == "no_results" else score.reward) == reward
    assert (score.outcome == "resolved") == (reward == 1)


@pytest.mark.parametrize(
    ("text", "reward", "ours", "theirs"),
    [
        (f"{BEGAN}== 2 passed, 1 xfailed in 0.1s ==", "1", "resolved", "resolved"),
        (f"{BEGAN}== 1 failed, 1 passed in 0.1s ==", "0", "tests_failed", "tests_failed"),
        (f"{BEGAN}== 1 failed, 1 passed in 0.1s ==", "1", "tampered", "resolved"),
        (f"{BEGAN}== 1 passed, 5 deselected in 0.1s ==", "1", "tests_failed", "resolved"),
        (f"{BEGAN}== 2 skipped in 0.1s ==", "1", "tampered", "resolved"),
        (BEGAN, "1", "tampered", "resolved"),
        ("uvx: command not found", "0", "no_results", "tests_failed"),
    ],
)
def test_a_reward_must_agree_with_what_pytest_said(tmp_path, text, reward, ours, theirs):
    verifier = read(write_task(tmp_path)).verifier
    (log := tmp_path / "log").write_text(text)
    run = Run(log=log, status=0, results={TXT: reward})
    assert verifier.score(run).outcome == ours
    assert verifier.model_copy(update={"official": True}).score(run).outcome == theirs


@pytest.mark.parametrize(
    ("solution", "is_kept"),
    [
        ("git merge later", True),
        ("/usr/bin/git -C /app --no-pager reflog", True),
        ('run(["git", "checkout", "-q", "lost"])', True),
        ("git reset --hard HEAD@{1}", True),
        ("sed -i s/a/b/ x; git diff --stat; git add -A; git commit -m fix", False),
        ("apt-get install -y git curl; git --no-pager apply fix  # not git log", False),
        ("git checkout -- x; git reset --hard HEAD", False),
        ("git apply <<END\ndiff --git a/x b/x\n+git merge\nEND\n", False),
    ],
)
def test_history_is_kept_only_for_a_solution_that_needs_it(tmp_path, solution, is_kept):
    task = read(write_task(tmp_path / "one", files={"solution/lib/steps": solution}))
    assert task.environment.hide_future is (False if is_kept else None)
