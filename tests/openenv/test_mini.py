"""mini-swe-agent on the pool, with a scripted model."""

import gc
import json
import types

import pytest

from pool_client import BadRequest, LeaseNotFound, SyncPool
from pool_client.mini import PoolEnvironment
from pool_client.mini.batch import on_pool
from tests.batch import kit
from tests.openenv.conftest import FIX, TOKEN
from tests.support.waiting import wait_until

SUBMIT = "echo careful >&2; echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"
SCRIPT = [
    {"role": "assistant", "content": "", "extra": {"actions": [{"command": command}], "cost": 0}}
    for command in (FIX, SUBMIT)
]
MODEL = {"model_class": "deterministic", "model_name": "scripted", "outputs": SCRIPT}


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path / "settings"))


@pytest.fixture
def options(guarded, plain_image):
    return {"url": guarded.url, "token": TOKEN, "image": plain_image, "cwd": "/testbed"}


@pytest.mark.slow
def test_the_agent_solves_a_task_and_its_submission_resolves(guarded, options):
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.config import get_config_from_spec
    from minisweagent.environments import get_environment
    from minisweagent.models.test_models import DeterministicModel

    config, chosen = get_config_from_spec("swebench.yaml"), "pool_client.mini.PoolEnvironment"
    with get_environment(config["environment"] | options | {"environment_class": chosen}) as env:
        agent = DefaultAgent(DeterministicModel(outputs=SCRIPT), env, **config["agent"])
        ending = agent.run("calc cannot subtract.")
    assert ending["exit_status"] == "Submitted"
    assert "careful" not in ending["submission"]
    pool = SyncPool(guarded.url, TOKEN)
    assert pool.evaluate(ending["submission"], instance_id="calc-0").resolved
    assert pool.status().total_leases == 0
    trajectory = json.dumps(agent.serialize())
    assert (chosen in trajectory, TOKEN in trajectory) == (True, False)


def test_an_agents_mistake_is_an_observation_and_a_fault_is_raised(guarded, options, monkeypatch):
    monkeypatch.setenv("PASSED_ON", "it's")
    env = PoolEnvironment(**options, forward_env=["PASSED_ON"], interpreter=["python3", "-c"])
    done = env.execute(
        {"command": "import os; print(os.environ['PASSED_ON'], os.getcwd())"}, "/tmp"
    )
    assert done == {"output": "it's /tmp\n", "returncode": 0, "exception_info": ""}
    late = env.execute({"command": "import time; time.sleep(99)"}, timeout=0.3)
    assert (late["returncode"], "timed out" in late["exception_info"]) == (-1, True)
    assert "NUL" in env.execute({"command": "\0"})["exception_info"]
    failed = "print('COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT'); exit(1)"
    assert env.execute({"command": failed})["returncode"] == 1
    huge = "print('COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT'); print('x' * 9_000_000)"
    assert "too large" in env.execute({"command": huge})["exception_info"]
    assert {"system", "release", "version", "machine", "cwd"} <= env.get_template_vars().keys()
    SyncPool(guarded.url, TOKEN).close_lease(env.lease_id)
    with pytest.raises(LeaseNotFound):
        env.execute({"command": "1"})


def test_a_missing_cwd_is_made_and_an_impossible_one_is_refused(guarded, options):
    with PoolEnvironment(**options | {"cwd": "/work space"}) as env:
        assert env.execute({"command": "pwd"})["output"] == "/work space\n"
    with pytest.raises(BadRequest, match=r"environment\.cwd.*/etc/passwd"):
        PoolEnvironment(**options | {"cwd": "/etc/passwd"})
    assert SyncPool(guarded.url, TOKEN).status().total_leases == 0


def test_a_forgotten_environment_releases_its_lease(guarded, options):
    env, pool = PoolEnvironment(**options), SyncPool(guarded.url, TOKEN)
    assert pool.status().total_leases == 1
    del env
    gc.collect()
    wait_until(lambda: pool.status().total_leases == 0)


def test_a_fault_in_mid_episode_leaves_the_predictions_before_the_cleanup(
    guarded, monkeypatch, tmp_path
):
    events = []

    def process_instance(row, output):
        env = runner.get_environment({"token": TOKEN})
        cleanup = env.cleanup
        monkeypatch.setattr(env, "cleanup", lambda: (events.append("cleanup"), cleanup()))
        SyncPool(guarded.url, TOKEN).close_lease(env.lease_id)
        with pytest.raises(LeaseNotFound):
            env.execute({"command": "true"})

    runner = types.SimpleNamespace(
        process_instance=process_instance,
        get_environment=None,
        remove_from_preds_file=lambda path, name: events.append(name),
    )
    with on_pool(runner, guarded.url, "") as faults:
        runner.process_instance(kit.task("calc-0"), tmp_path)
    assert (list(faults), events) == (["calc-0"], ["calc-0", "cleanup"])


def test_with_no_image_the_error_names_the_batch_command():
    with pytest.raises(BadRequest, match="swe-pool mini"):
        PoolEnvironment(cwd="/testbed")


@pytest.mark.slow
def test_a_wrong_dataset_or_option_is_told_without_a_traceback(guarded, tmp_path):
    options = {"env": {"SWE_POOL_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}, "cwd": tmp_path}
    assert "--subest" in kit.run("mini", "--subest", "x", status=2, **options).stderr
    done = kit.run("mini", "--url", guarded.url, "--subset", tmp_path / "no", status=1, **options)
    assert "could not run" in done.stderr


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_the_batch_runner_uses_each_tasks_image_and_records_no_fault_as_a_patch(guarded, tmp_path):
    (data := tmp_path / "data").mkdir()
    rows = [kit.task("calc-0"), kit.task("calc-1"), kit.task("lost", image="swe-pool-test/Absent")]
    kit.save(data / "test.jsonl", rows)
    (model := tmp_path / "model.yaml").write_text(json.dumps({"model": MODEL}))
    done = kit.run(
        *("mini", "--url", guarded.url, "--subset", data, "--split", "test", "-w", 2),
        *("-c", "swebench.yaml", "-c", model, "-o", tmp_path / "out"),
        env={"SWE_POOL_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")},
        status=1,
    )
    assert "1 of the instances could not run" in done.stderr
    pool = SyncPool(guarded.url, TOKEN)
    assert pool.status().total_leases == 0
    predictions = json.loads((tmp_path / "out/preds.json").read_text())
    assert predictions.keys() == {"calc-0", "calc-1"}
    assert pool.evaluate(predictions["calc-1"]["model_patch"], instance_id="calc-1").resolved


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_with_no_pool_named_the_batch_runner_starts_and_removes_its_own(tmp_path):
    (data := tmp_path / "data").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    kit.save(data / "test.jsonl", [kit.task("calc-0")])
    (model := tmp_path / "model.yaml").write_text(json.dumps({"model": MODEL}))
    kit.run(
        *("mini", "--subset", data, "--split", "test"),
        *("-c", "swebench.yaml", "-c", model, "-o", tmp_path / "out"),
        env={"TMPDIR": str(scratch), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")},
    )
    predictions = json.loads((tmp_path / "out/preds.json").read_text())
    assert "+def sub" in predictions["calc-0"]["model_patch"]
    assert not list(scratch.glob("swe-pool-*"))
