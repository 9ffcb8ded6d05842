"""Through NeMo Gym's own API, which finds the provider by its name."""

import ast
import stat
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import yaml
from nemo_gym.sandbox import AsyncSandbox, Sandbox, SandboxSpec, SandboxStatus
from nemo_gym.sandbox.providers.base import SandboxCreateError
from nemo_gym.sandbox.providers.registry import create_provider

from tests.support import frameworks
from tests.support.waiting import wait_until

POOL = {"swe-pool": {}}
NO_RESPONSE = {
    "id": "",
    "model": "",
    "output": [],
    "tools": [],
    "created_at": 0,
    "object": "response",
    "parallel_tool_calls": False,
    "tool_choice": "none",
}


async def test_the_pages_example_runs(plain_image):
    source, names = frameworks.example("nemo-gym.md", "python", plain_image), {}
    await eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    assert (names["result"].stdout, names["result"].return_code) == ("world", 0)


def test_a_sandbox_is_as_its_spec_says_with_no_network_and_no_later_history(tmp_path):
    image = f"docker://{frameworks.image_with_a_future()}"
    spec = SandboxSpec(image=image, env={"A": "spec"}, resources={"memory_mib": 256})
    with Sandbox(POOL) as sandbox:
        sandbox.start(spec)
        result = sandbox.exec("echo $(whoami) $PWD $A $B; echo oops >&2; exit 3", env={"B": "call"})
        assert vars(result) == {
            "stdout": "agent /app spec call\n",
            "stderr": "oops\n",
            "return_code": 3,
            "error_type": None,
        }
        assert sandbox.exec("whoami", user=0).stdout == "root\n"
        assert sandbox.exec(frameworks.HAS_THE_FIX).stdout == "0\n"
        assert sandbox.exec(frameworks.INTERFACES).stdout == "lo\n"
        assert sandbox.exec(frameworks.MEMORY_LIMIT).stdout == f"{256 << 20}\n"

        (source := tmp_path / "secret").write_bytes(bytes(range(256)))
        source.chmod(stat.S_IRWXU)
        sandbox.upload(source, "/root/new/secret")
        assert sandbox.exec("stat -c %a /root/new/secret", user="root").stdout == "700\n"
        sandbox.download("/root/new/secret", back := tmp_path / "new" / "back")
        assert back.read_bytes() == source.read_bytes()

        late = sandbox.exec("echo begun; sleep 600 & sleep 600", timeout_s=2)
        assert (late.stdout, late.return_code, late.error_type) == ("begun\n", 125, "timeout")
        assert sandbox.exec("pgrep -x sleep").return_code == 1


async def test_another_holder_can_use_and_stop_it_and_then_a_command_is_a_fault(plain_image):
    async with AsyncSandbox(POOL) as first:
        await first.start(SandboxSpec(image=plain_image, workdir="/new"))
        second = await AsyncSandbox.connect(await first.serialize(), provider=create_provider(POOL))
        assert (await second.exec("pwd")).stdout == "/new\n"
        assert await first.status() is SandboxStatus.RUNNING
        await second.stop()
        assert await first.status() is SandboxStatus.STOPPED
        lost = await first.exec("true")
        assert (lost.return_code, lost.error_type) == (125, "sandbox")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"resources": {"gpu": 1}}, "gpu"),
        ({"resources": {"memory_mib": 1 << 30}}, "--max-memory"),
        ({"entrypoint": ["serve"]}, "entrypoint"),
        ({"provider_options": {"volumes": ["a:/a"]}}, "volumes"),
    ],
)
async def test_what_a_lease_cannot_be_is_refused_by_name(plain_image, fields, named):
    with pytest.raises(SandboxCreateError, match=named):
        await AsyncSandbox(POOL).start(SandboxSpec(image=plain_image, **fields))


def test_a_killed_gym_leaves_no_container(start_pool, monkeypatch, plain_image):
    program = """if True:
        import asyncio, sys, time
        from nemo_gym.sandbox import SandboxSpec
        from nemo_gym.sandbox.providers.registry import create_provider

        provider = create_provider({"swe-pool": {"ttl": 3}})
        handle = asyncio.run(provider.create(SandboxSpec(image=sys.argv[1])))
        print(handle.sandbox_id, flush=True)
        time.sleep(600)
    """
    monkeypatch.setenv("SWE_ENV_SERVER_URL", (server := start_pool()).url)
    frameworks.lease_of_a_killed(program, plain_image)
    wait_until(lambda: not server.containers())


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("field", "reward"), [("patch", 1), ("test_patch", 0)])
async def test_its_swe_bench_server_grades_a_patch(
    shared, conda_image, tmp_path, monkeypatch, field, reward
):
    from nemo_gym.server_utils import SESSION_ID_KEY, ServerClient
    from resources_servers.swebench import app

    # Of the tasks at hand, SymPy's are graded without a download.
    row = frameworks.real_task(shared, "sympy__sympy-23950")
    settings = yaml.safe_load(frameworks.example("nemo-gym.md", "yaml", ""))
    settings["sandbox"]["swe-pool"]["image"] = row["image"]
    monkeypatch.chdir(tmp_path)  # It writes its logs there.
    monkeypatch.setattr(app, "get_global_config_dict", lambda: settings)
    shipped = yaml.safe_load((Path(app.__file__).parent / "configs/swebench.yaml").read_text())
    config = shipped["swebench_resources_server"]["resources_servers"]["swebench"]
    config |= {"host": "", "port": 0, "name": "swebench", "is_verifying_golden_patch": True}
    server = app.SwebenchResourcesServer(
        config=app.SwebenchResourcesServerConfig(**config),
        server_client=MagicMock(spec=ServerClient),
    )
    body = app.SWEBenchVerifyRequest(
        **row | {"patch": row[field], "subset": "verified", "split": "test"},
        responses_create_params={"input": []},
        response=NO_RESPONSE,
    )
    verdict = await server.verify(SimpleNamespace(session={SESSION_ID_KEY: uuid.uuid4().hex}), body)
    assert (verdict.evaluation_completed, verdict.reward) == (True, reward), verdict.test_output
