"""The pool's tasks as an OpenEnv environment."""

import asyncio
import gc

import httpx
import pytest

from pool_client import BadRequest, ContainerLost, Pool, PoolError, PoolFull, Unauthorized
from pool_client.openenv import EnvError, SweAction, SweEnv, SweObservation
from tests.batch import kit
from tests.openenv.conftest import FIX, TOKEN, task_flags
from tests.support.pools import PLAIN_HTTP
from tests.support.waiting import eventually, wait_until

HIDDEN = ("test_sub", "return a - b", "Start Test Output", "test_add")


def caller(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, **PLAIN_HTTP)


@pytest.fixture
def api(guarded):
    """Every reply that it gets is checked for what the agent must not see."""

    def check(reply):
        assert not [secret for secret in HIDDEN if secret in reply.read().decode()]

    with caller(f"{guarded.url}/openenv", TOKEN) as client:
        client.event_hooks["response"].append(check)
        yield client


def post(client, path, **body):
    reply = client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def is_open(server, lease_id):
    try:
        await Pool(server.url, TOKEN).attach(lease_id).heartbeat()
    except PoolError:
        return False
    return True


async def is_closed(server, lease_id):
    return not await is_open(server, lease_id)


@pytest.mark.slow
def test_sessions_are_kept_apart_and_earn_their_own_rewards(api):
    first = post(api, "/reset", task_id="calc-0", session_id=None, seed=None, episode_id="mine")
    second = post(api, "/reset", seed=5)
    assert first["observation"]["problem_statement"] == "calc cannot subtract."
    assert (first["reward"], second["observation"]["task_id"]) == (None, "calc-1")
    one, other = first["session_id"], second["session_id"]

    assert post(api, "/step", session_id=one, action={"command": FIX})["reward"] == 0
    post(api, "/step", session_id=other, command="echo '# Nothing.' >> calc.py")
    won, lost = (post(api, "/step", session_id=name, submit=True) for name in (one, other))
    assert (won["reward"], won["done"], won["success"]) == (1, True, True)
    assert (lost["reward"], lost["observation"]["outcome"]) == (0, "tests_failed")

    state = api.get("/state", params={"session_id": one}).json()
    assert (state["episode_id"], state["step_count"], state["reward"]) == ("mine", 2, 1)
    again = api.post("/step", json={"session_id": one, "submit": True})
    assert (again.status_code, "is over" in again.text) == (400, True)


def test_an_episodes_url_needs_no_token_and_no_session(api, guarded):
    begun = post(api, "/reset", task_name="calc-1")
    with caller(begun["episode_url"]) as own:
        assert post(own, "/reset")["state"] == begun["state"]  # Untouched, so it is kept.
        post(own, "/step", action={"command": "touch mine", "metadata": {}})
        again = post(own, "/reset")
        assert (again["session_id"], again["state"]["task_id"]) == (begun["session_id"], "calc-1")
        assert post(own, "/step", command="test -e mine")["observation"]["returncode"] == 1
        assert post(own, "/step", command="sleep 99", timeout_s=0.2)["observation"]["timed_out"]
        assert own.get("/schema").json() == api.get("/schema").json()
        post(own, "/close")
        assert own.post("/reset").status_code == 404
    assert asyncio.run(is_closed(guarded, again["state"]["lease_id"]))
    with caller(f"{guarded.url}/openenv") as stranger:
        assert stranger.post("/reset").status_code == 401
        assert stranger.get("/tasks").status_code == 401
    assert begun["session_id"].rpartition(".")[2] not in guarded.log()


def test_later_episodes_at_a_url_keep_the_run_label(api, guarded):
    with caller(post(api, "/reset", seed=0, run="sweep")["episode_url"]) as own:
        assert post(own, "/reset", seed=1)["state"]["task_id"] == "calc-1"
    assert asyncio.run(Pool(guarded.url, TOKEN).close_run("sweep")) == 1


def test_a_session_takes_its_whole_secret_and_a_gateways_prefix(api):
    name = post(api, "/reset", index=0)["session_id"]
    for wrong in (name[:-1], name.rpartition(".")[0], name.rpartition(".")[0] + "."):
        assert api.get("/state", params={"session_id": wrong}).status_code == 404
    count = {"session_id": f"node-{name}", "command": "echo >> count; wc -l < count"}
    replies = [api.post("/step", json=count, headers={"Idempotency-Key": "k"}) for _ in range(2)]
    assert [reply.json()["observation"]["output"] for reply in replies] == ["1\n", "1\n"]
    assert replies[0].json()["session_id"] == f"node-{name}"
    post(api, "/close", session_id=name)


def test_a_caller_may_name_its_session_but_that_name_opens_no_url(api, guarded):
    begun = post(api, "/reset", session_id="worker-1", seed=0)
    post(api, "/step", session_id="worker-1", command="true")
    assert api.get("/state", params={"session_id": begun["session_id"]}).json()["step_count"] == 1
    with caller(f"{guarded.url}/openenv/episodes/worker-1") as stranger:
        assert stranger.get("/state").status_code == 404
    post(api, "/close", session_id="worker-1")
    assert api.get("/state", params={"session_id": "worker-1"}).status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("/step", '{"command": "true"}', "reset first"),
        ("/step", '{"session_id": 7}', "session_id"),
        ("/reset", "[]", "JSON object"),
        ("/reset", "{", "not JSON"),
        ("/reset", '{"task_id": "calc-9"}', "not in --tasks"),
        ("/reset", '{"seed": -1}', "seed"),
        ("/reset", '{"index": 4}', "from 0 to 3"),
        ("/swe/task", '{"split": "train", "index": -1}', "from 0 to 3"),
        ("/swe/tasks", '{"split": "test"}', "split"),
    ],
)
def test_a_bad_request_is_told_why(api, path, body, complaint):
    reply = api.post(path, content=body)
    assert (reply.status_code, complaint in reply.json()["error"]) == (400, True)


def test_tasks_are_listed_under_openenvs_routes(api):
    (name,) = api.get("/list_environments").json()
    (split,) = (each["name"] for each in api.get(f"/{name}/splits").json())
    listed = api.get("/tasks").json()["tasks"]
    assert post(api, f"/{name}/tasks", split=split)["tasks"] == listed
    assert post(api, f"/{name}/num_tasks", split=split) == {"num_tasks": 4}
    assert post(api, f"/{name}/task_range", split=split, start=1, stop=3)["tasks"] == listed[1:3]
    task = post(api, f"/{name}/task", split=split, index=1)["task"]
    assert (task["task_id"], task["problem_statement"]) == ("calc-1", "Another statement.")


async def test_a_socket_answers_each_mistake_and_stays_open(http, guarded):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with http.ws_connect(f"{guarded.url}/openenv/ws", headers=headers) as socket:
        for message, code in [
            ("{", "INVALID_JSON"),
            ('{"type": []}', "UNKNOWN_TYPE"),
            ('{"type": "step", "data": {"command": "true"}}', "EXECUTION_ERROR"),
            ('{"type": "step", "data": {"comand": "true"}}', "VALIDATION_ERROR"),
            ('{"type": "step", "data": {"command": "a", "submit": true}}', "VALIDATION_ERROR"),
            ('{"type": "step", "data": {"command": "\\ud800"}}', "VALIDATION_ERROR"),
            ('{"type": "reset", "data": 3}', "VALIDATION_ERROR"),
        ]:
            await socket.send_str(message)
            assert (await socket.receive_json())["data"]["code"] == code
        await socket.send_json({"type": "state"})
        assert (await socket.receive_json())["data"]["step_count"] == 0
        await socket.send_json({"type": "close"})
        assert (await socket.receive()).data == 1000


async def test_pings_are_answered_during_a_step_and_the_lease_ends_with_its_socket(http, guarded):
    url, headers = f"{guarded.url}/openenv/ws", {"Authorization": f"Bearer {TOKEN}"}
    headers["Swe-Pool-Id-Prefix"] = "node-"
    async with http.ws_connect(url, headers=headers, autoping=False) as socket:
        await socket.send_json({"type": "reset", "data": {"seed": 0}})
        await socket.send_json({"type": "state"})
        await socket.send_json({"type": "step", "data": {"command": "sleep 999"}})
        await socket.receive_json()
        prefix, lease_id = (await socket.receive_json())["data"]["lease_id"].split("-")
        assert prefix == "node"
        await socket.ping(b"there?")
        assert (await socket.receive()).data == b"there?"
        assert await is_open(guarded, lease_id)
    await eventually(lambda: is_closed(guarded, lease_id))


async def test_the_typed_client_plays_episodes(guarded, monkeypatch):
    monkeypatch.setenv("SWE_ENV_SERVER_URL", guarded.url)
    with pytest.raises(Unauthorized):
        await SweEnv(token="wrong").reset()
    async with SweEnv(token=TOKEN) as env:
        begun = await env.reset(task_id="calc-0", ttl=2)
        assert isinstance(begun.observation, SweObservation)
        await asyncio.sleep(2.5)  # The open socket holds the lease.
        await env.step(SweAction(command=FIX))
        result = await env.step(SweAction(submit=True))
        assert (result.reward, result.done, (await env.state()).step_count) == (1, True, 2)

        blocking = env.sync()
        blocking.reset(task_id="calc-0")
        assert blocking.step({"submit": True}).observation.outcome == "patch_rejected"
        assert await is_closed(guarded, blocking.state().lease_id)


async def test_after_a_timeout_no_step_lands_in_another_episode(guarded):
    env = SweEnv(f"{guarded.url}/openenv", TOKEN)
    await env.reset(seed=0)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(env.step({"command": "sleep 999"}), 0.5)
    with pytest.raises(EnvError, match="call reset"):
        await env.step({"command": "true"})
    await env.reset(seed=0)
    lease_id = (await env.state()).lease_id
    del env
    gc.collect()
    await eventually(lambda: is_closed(guarded, lease_id))


async def test_a_fault_is_an_error_and_never_a_reward(guarded):
    async with SweEnv(f"{guarded.url}/openenv", TOKEN) as env:
        with pytest.raises(PoolError, match="Absent"):
            await env.reset(task_id="calc-no-image")
        with pytest.raises(BadRequest, match="reset first"):
            await env.step({"submit": True})
        await env.reset(task_id="calc-0")
        name = (await env.step({"command": "hostname"})).observation.output.strip()
        guarded.docker().api.remove_container(name, force=True)
        with pytest.raises(ContainerLost):
            await env.step({"submit": True})


@pytest.mark.slow
async def test_a_submit_that_fails_in_grading_can_be_repeated_on_a_draining_pool(
    start_pool, tmp_path
):
    server = start_pool(*task_flags(tmp_path))
    async with SweEnv(f"{server.url}/openenv") as env:
        await env.reset(task_id="calc-0")
        await env.step({"command": FIX})
        await Pool(server.url).drain()
        (in_the_way := server.state_dir / "evaluations").touch()
        with pytest.raises(PoolError, match="cannot keep an evaluation's log"):
            await env.step({"submit": True})
        state = await env.state()
        assert (state.done, state.reward) == (False, None)
        assert await is_closed(server, state.lease_id)
        with pytest.raises(BadRequest, match="was submitted"):
            await env.step({"command": "true"})
        in_the_way.unlink()
        assert (await env.step({"submit": True})).reward == 1
        assert (await Pool(server.url).status()).total_leases == 0


@pytest.mark.slow
async def test_a_full_pool_says_so_and_an_http_episode_ends_with_its_ttl(
    http, start_pool, tmp_path
):
    server = start_pool(*task_flags(tmp_path), "--max-containers-per-node", 1)
    with caller(f"{server.url}/openenv") as api:
        name = post(api, "/reset", seed=0)["session_id"]
        async with http.ws_connect(f"{server.url}/openenv/ws") as socket:
            await socket.send_json({"type": "reset", "data": {"seed": 0, "wait": 0}})
            assert (await socket.receive_json())["data"]["code"] == "CAPACITY_REACHED"
        async with SweEnv(f"{server.url}/openenv") as env:
            with pytest.raises(PoolFull):
                await env.reset(seed=0, wait=0)
        post(api, "/reset", session_id=name, seed=1, ttl=0.5)  # In the slot that it had.
        await eventually(lambda: not server.containers())
        reply = api.post("/step", json={"session_id": name, "submit": True})
        assert (reply.status_code, reply.json()["code"]) == (410, "lease_expired")


@pytest.mark.slow
async def test_a_stopping_pool_closes_its_sockets_and_ends_their_leases(http, start_pool, tmp_path):
    server = start_pool(*task_flags(tmp_path), "--grace", 600)
    async with http.ws_connect(f"{server.url}/openenv/ws") as socket:
        await socket.send_json({"type": "reset", "data": {"seed": 0}})
        assert (await socket.receive_json())["type"] == "observation"
        stopping = asyncio.create_task(asyncio.to_thread(server.terminate))
        assert (await socket.receive()).data == 1012
        assert await stopping == 0
    assert not server.containers()


@pytest.mark.slow
async def test_an_episode_outlives_a_crash_even_in_the_middle_of_grading(start_pool, tmp_path):
    gate = kit.Gate()
    tasks = kit.save(tmp_path / "tasks.jsonl", [kit.task("t", eval_script=kit.script(gate.line))])
    server = start_pool("--tasks", tasks, "--no-confirm")
    on_socket = SweEnv(f"{server.url}/openenv")
    await on_socket.reset()
    with caller(f"{server.url}/openenv") as api:
        own = caller(post(api, "/reset")["episode_url"])
    post(own, "/step", command=FIX)

    first = asyncio.create_task(asyncio.to_thread(post, own, "/step", submit=True))
    await asyncio.to_thread(gate.arrival)
    server.restart()
    with pytest.raises(httpx.TransportError):
        await first
    assert (await Pool(server.url).status()).total_leases == 0
    assert own.get("/state").json()["step_count"] == 1
    assert "was submitted" in own.post("/step", json={"command": "cat test_sub.py"}).text

    second = asyncio.create_task(asyncio.to_thread(post, own, "/step", submit=True))
    gate.open(await asyncio.to_thread(gate.arrival))
    assert (await second)["reward"] == 1
    own.close()
    wait_until(lambda: not server.containers())
