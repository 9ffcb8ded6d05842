"""Whole evaluations with a mock model, in which Inspect finds the sandbox by its name."""

import json
import shlex

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor

from pool_client import SyncPool
from tests.support import frameworks
from tests.support.waiting import wait_until


def mock(*calls):
    """Each call is a command for `bash`, or a tool with its arguments. Then it answers."""
    calls = [("bash", {"command": call}) if isinstance(call, str) else call for call in calls]
    outputs = [ModelOutput.for_tool_call("mockllm/model", *call) for call in calls]
    outputs.append(ModelOutput.from_content("mockllm/model", "add"))
    for output in outputs:
        output.usage = ModelUsage()  # Or it would download a tokenizer.
    return get_model("mockllm/model", custom_outputs=outputs, memoize=False)


def replies(sample):
    assert not sample.error, sample.error.traceback
    tools = [message for message in sample.messages if message.role == "tool"]
    return [message.error.type if message.error else message.text.strip() for message in tools]


def run(config, *calls, **metadata):
    task = Task(
        dataset=[Sample(input="Go", metadata=metadata)],
        solver=[use_tools(bash(timeout=60), bash_session(), text_editor()), generate()],
        sandbox=("docker", str(config)),
    )
    (log,) = eval(task, model=mock(*calls), sandbox="swe-pool")
    return log.samples[0]


def compose(folder, **services):
    (path := folder / "compose.yaml").write_text(json.dumps({"services": services}))
    return path


def test_the_pages_example_runs_and_leaves_no_lease(plain_image):
    names = {"model": mock("cat calc.py")}
    exec(frameworks.example("inspect.md", "python", plain_image), names)
    (sample,) = names["logs"][0].samples
    assert replies(sample) == ["def add(a, b):\n    return a + b"]
    assert sample.scores["includes"].value == "C"
    leases = SyncPool().request("GET", "/leases", params={"run": "task"})["leases"]
    assert {lease["state"] for lease in leases} == {"closed"}


def test_a_compose_file_is_obeyed_and_later_history_is_hidden(tmp_path):
    (tmp_path / "vars").write_text("A=file\nB=file\n")
    service = {
        "image": "${SAMPLE_METADATA_IMAGE}",
        "command": "tail -f /dev/null",
        "env_file": "vars",
        "environment": ["B=${UNSET:-usual} $$ $SAMPLE_METADATA_TEXT"],
        "mem_limit": "256m",
        "network_mode": "none",
    }
    sample = run(
        compose(tmp_path, main=service),
        'echo "$(whoami) $PWD $A $B"',
        frameworks.HAS_THE_FIX,
        frameworks.INTERFACES,
        f"{frameworks.MEMORY_LIMIT} 2>/dev/null",
        "echo \0",
        image=frameworks.image_with_a_future(),
        text='", "privileged": "$A',
    )
    whoami = 'agent /app file usual $ ", "privileged": "$A'
    assert replies(sample) == [whoami, "0", "lo", str(256 << 20), "parsing"]


def test_inspects_injected_tools_work_as_the_services_user(tmp_path, plain_image):
    service = {
        "image": plain_image,
        "user": "nobody",
        "working_dir": "/new",
        "network_mode": "none",
    }
    sample = run(
        compose(tmp_path, default=service),
        ("text_editor", {"command": "create", "path": "/tmp/made", "file_text": "text"}),
        ("bash_session", {"action": "type_submit", "input": "echo $PWD-$(stat -c %U /tmp/made)"}),
    )
    assert "/new-nobody" in replies(sample)[1]


@pytest.mark.parametrize("name", ["Dockerfile", "other.Dockerfile"])
def test_a_dockerfile_is_built_and_has_no_network(
    name, tmp_path, slim_image, start_pool, monkeypatch
):
    monkeypatch.setenv("SWE_ENV_SERVER_URL", start_pool("--allow-builds").url)
    (context := tmp_path / "context").mkdir()
    (context / "note").write_text("copied")
    (context / name).write_text(f"FROM {slim_image}\nWORKDIR /work\nCOPY note .\n")
    assert replies(run(context / name, "cat note", frameworks.INTERFACES)) == ["copied", "lo"]


@pytest.mark.parametrize(
    ("services", "named"),
    [
        ({"agent": {"image": "a"}, "victim": {"image": "b"}}, "services agent, victim"),
        ({"default": {"image": "a", "volumes": ["a:/a"], "read_only": True}}, "volumes, read_only"),
        ({"default": {"image": "a", "network_mode": "host"}}, "network_mode host"),
        ({"default": {"image": "a", "command": ["python", "app.py"]}}, "`python app.py`"),
        ({"default": None}, "no image"),
    ],
)
def test_what_a_lease_cannot_be_is_refused_by_name(tmp_path, services, named):
    assert named in run(compose(tmp_path, **services)).error.message


def test_a_killed_inspect_leaves_no_container(start_pool, monkeypatch, tmp_path, plain_image):
    program = """if True:
        import asyncio, os, sys
        from inspect_ai import Task, eval
        from inspect_ai.solver import solver
        from inspect_ai.util import sandbox
        from pool_client.inspect import PoolSandbox

        async def hang(state, generate):
            os.write(1, f"{sandbox().as_type(PoolSandbox).box.lease_id}\\n".encode())
            await asyncio.sleep(600)

        PoolSandbox.ttl = 3
        task = Task(solver=solver(name="hang")(lambda: hang)(), sandbox=("swe-pool", sys.argv[1]))
        eval(task, model="mockllm/model")
    """
    monkeypatch.setenv("SWE_ENV_SERVER_URL", (server := start_pool()).url)
    config = compose(tmp_path, default={"image": plain_image, "network_mode": "none"})
    frameworks.lease_of_a_killed(program, config)
    wait_until(lambda: not server.containers())


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("fixed", "score"), [(True, 1), (False, 0)])
def test_swe_bench_scores_the_gold_patch_and_no_patch(shared, conda_image, tmp_path, fixed, score):
    from inspect_evals.swe_bench import swe_bench

    # Of the tasks at hand, SymPy's are scored without a download.
    row = frameworks.real_task(shared, "sympy__sympy-23950")
    (dataset := tmp_path / "dataset").mkdir()
    (dataset / "test.jsonl").write_text(json.dumps(row | {"build": None, "created_at": "then"}))
    task = swe_bench(str(dataset), sandbox_type="swe-pool", image_name_template=row["image"])
    edit = f"printf %s {shlex.quote(row['patch'])} | git apply" if fixed else ":"
    code = f"import os; os.system({f'{edit}; {frameworks.INTERFACES}'!r})"
    model = mock(("python", {"code": code}), ("submit", {"answer": "done"}))
    (sample,) = eval(task, model=model)[0].samples
    assert replies(sample)[0] == "lo"
    (result,) = sample.scores.values()
    assert result.value == score, result.explanation
    assert "test_as_set" in result.explanation
