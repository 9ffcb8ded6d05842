"""Other people's clients, and the real `openenv` package, against the pool."""

import asyncio
import importlib.util
import json
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict

from pool_client import Pool, SyncPool
from pool_client.openenv import EnvClient, PoolProvider
from tests.openenv import images
from tests.openenv.conftest import FIX, TOKEN

pytestmark = pytest.mark.timeout(900)  # Importing openenv, or building its image, can be slow.


class Anything(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.fixture(scope="module")
def generic():
    from openenv.core.generic_client import GenericEnvClient

    return GenericEnvClient


@pytest.fixture
def with_password(guarded):
    return guarded.url.replace("://", f"://user:{TOKEN}@") + "/openenv"


@pytest.fixture
def load(shared, monkeypatch):
    """Runs one of the four clients as a module, with the `models` that it imports."""

    def load(number, edit=lambda source: source):
        models, package = types.ModuleType("models"), types.ModuleType("theirs")
        for name in ("Action", "Observation", "State"):
            vars(models).update({name: Anything, f"Support{name}": Anything})
        models.SystemMetrics, package.__path__ = Anything, []
        path = shared / "clients" / f"openenv_{number}.py"
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("theirs.it", None))
        names = {"models": models, "theirs": package, "theirs.models": models, "theirs.it": module}
        for name, each in names.items():
            monkeypatch.setitem(sys.modules, name, each)
        exec(compile(edit(path.read_text()), path, "exec"), vars(module))
        return module

    return load


async def leases(server):
    return (await Pool(server.url, TOKEN).status()).total_leases


@pytest.mark.slow
async def test_the_generic_client_earns_one_with_a_fix_and_zero_without(generic, with_password):
    async def play(command):
        async with generic(base_url=with_password, message_timeout_s=600) as env:
            begun = await env.reset(task_id="calc-0")
            assert begun.observation["problem_statement"] == "calc cannot subtract."
            assert not (await env.step({"command": command})).done
            result = await env.step({"submit": True})
            assert (result.done, (await env.state())["step_count"]) == (True, 2)
            return result.reward

    assert await asyncio.gather(play(FIX), play("echo '# No.' >> calc.py")) == [1.0, 0.0]


@pytest.mark.slow
async def test_a_step_may_outlast_the_clients_ping_timeout(generic, with_password):
    pings = {"websocket_ping_interval_s": 0.2, "websocket_ping_timeout_s": 6}
    async with generic(base_url=with_password, message_timeout_s=600, **pings) as env:
        with pytest.raises(RuntimeError, match="reset first"):
            await env.step({"command": "true"})
        await env.reset(seed=0)
        assert (await env.step({"command": "sleep 7; echo up"})).observation["output"] == "up\n"


@pytest.mark.slow
def test_openenvs_validator_passes(with_password):
    command = [Path(sys.executable).with_name("openenv"), "validate", "--url", with_password]
    done = subprocess.run([*command, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["passed"] is True


def with_001(load):
    module = load("001")
    return (
        lambda url: module.SQLDebugEnv(url).sync(),
        lambda env, text: env.step(Anything(query=text, explanation=None)).observation.seen,
    )


def with_002(load):
    module = load("002")
    return module.SQLAgentEnv, lambda env, text: env.step(module.SQLAction(text)).observation.result


def with_003(load):
    return load(
        "003"
    ).SupportOpsEnv, lambda env, text: env.step(Anything(text=text)).observation.seen


def with_004(load):
    module = load(
        "004", lambda text: text.replace("Action, Observation]", "Action, Observation, State]")
    )
    return (
        lambda url: module.DistributedSystemsDebugEnv(base_url=url).sync(),
        lambda env, text: env.step(Anything(text=text)).observation.command_output,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client", "protocol"),
    [(with_001, "session"), (with_002, "flat"), (with_003, "stock"), (with_004, "stock")],
)
def test_each_client_runs_two_hosted_episodes_at_once(guarded, small_image, load, client, protocol):
    connect, step = client(load)
    pool = SyncPool(guarded.url, TOKEN)
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        boxes = pool.group(small_image, 2, port=7860, env={"PROTOCOL": protocol, "PORT": "7860"})
        envs = [stack.enter_context(connect(box.url)) for box in stack.enter_context(boxes)]
        for env in envs:
            env.reset()
        assert list(threads.map(step, envs, "ax")) == ["a", "x"]
        assert list(threads.map(step, envs, "by")) == ["a,b", "x,y"]
        states = [env.state() for env in envs]
        assert [dict(state)["step_count"] for state in states] == [2, 2]


@pytest.mark.slow
def test_a_client_with_no_session_plays_a_task_at_an_episodes_url(guarded, load):
    pool_url = guarded.url.replace("://", f"://:{TOKEN}@")
    with load("003").SupportOpsEnv(f"{pool_url}/openenv") as shared_url:
        assert len(shared_url.list_tasks()) == 4
        begun = shared_url._get_client().post("/reset", json={"seed": 1}, timeout=120).json()
    with load("003").SupportOpsEnv(begun["episode_url"], timeout=120) as env:
        assert env.reset().observation.task_id == "calc-1"
        env.step(Anything(command=FIX))
        assert (env.step(Anything(submit=True)).reward, env.state().step_count) == (1.0, 2)


@pytest.mark.slow
async def test_openenv_takes_the_provider(generic, guarded, small_image):
    before, provider = await leases(guarded), PoolProvider(guarded.url, TOKEN, network="none")
    provider.stop_container()  # Safe before a start.
    env = await generic.from_docker_image(
        small_image, provider=provider, env_vars={"PORT": "81"}, container_port=81, unknown=1
    )
    async with env:
        await env.reset()
        assert (await env.step({"text": "a"})).observation["seen"] == "a"
        assert await leases(guarded) == before + 1
    assert await leases(guarded) == before


async def test_a_provider_that_knows_its_image_starts_on_connecting(generic, guarded, small_image):
    before, provider = await leases(guarded), PoolProvider(guarded.url, TOKEN, image=small_image)
    async with generic(provider=provider, message_timeout_s=900) as env:
        assert (await env.reset()).observation["seen"] == ""
    assert await leases(guarded) == before


async def test_a_provider_whose_server_has_died_releases_its_lease(http, guarded, small_image):
    before, provider = await leases(guarded), PoolProvider(guarded.url, TOKEN, image=small_image)
    url = provider.start_container()
    async with http.get(f"{url}/exit"):
        pass
    with pytest.raises(TimeoutError):
        provider.wait_for_ready(url, timeout_s=0.5)
    assert await leases(guarded) == before


@dataclass
class Seen:
    seen: str


class SmallEnv(EnvClient[dict, Seen, dict]):
    pass


async def test_our_client_hosts_an_image_and_types_its_replies(guarded, small_image):
    before, pool = await leases(guarded), Pool(guarded.url, TOKEN)
    async with await SmallEnv.from_docker_image(small_image, pool=pool) as env:
        await env.reset()
        assert (await env.step({"text": "a"})).observation == Seen("a")
        assert await env.state() == {"task": "small", "step_count": 1}
    assert await leases(guarded) == before


async def test_from_hub_leases_a_spaces_image(guarded, small_image):
    api, name = guarded.docker().api, f"registry.hf.space/acme-{guarded.name}-1-5"
    api.tag(small_image, name, "v1")
    try:
        pool = Pool(guarded.url, TOKEN)
        async with await EnvClient.from_hub(f"Acme/{guarded.name}_1.5", tag="v1", pool=pool) as env:
            assert (await env.reset()).observation["seen"] == ""
    finally:
        api.remove_image(f"{name}:v1", force=True)


def test_our_clients_import_neither_package():
    code = "import sys, pool_client.openenv, pool_client.mini; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openenv", "minisweagent", "pool_server"} & set(loaded)


@pytest.mark.slow
@pytest.mark.long
async def test_a_real_server_is_driven_through_the_provider(generic, guarded):
    before, image = await leases(guarded), images.real()
    provider = PoolProvider(guarded.url, TOKEN, network="none")
    async with await generic.from_docker_image(
        image, provider=provider, env_vars={"START": "7"}
    ) as env:
        assert (await env.reset()).observation["total"] == 7
        with pytest.raises(RuntimeError, match="VALIDATION_ERROR"):
            await env.step({"amount": "many"})
        result = await env.step({"amount": 3})
        assert (result.observation["total"], result.reward, result.done) == (10, 3.0, True)
        assert (await env.state())["step_count"] == 1
    assert await leases(guarded) == before

    async with await EnvClient.from_docker_image(image, pool=Pool(guarded.url, TOKEN)) as ours:
        await ours.reset()
        assert (await ours.step({"amount": 2})).observation["total"] == 2
