"""Task folders on a real pool: builds, leases, the guards, and the commands."""

import asyncio
import json
import secrets
import subprocess

import httpx
import pytest

from pool_client import BadRequest, ImageNotFound, Pool, PoolError
from pool_tasks import TaskSet
from tests.batch import kit
from tests.gateway.kit import gateway_to, wait_for_nodes
from tests.harbor.kit import OFFLINE, write_task
from tests.support.images import derive
from tests.support.pools import PLAIN_HTTP, PoolProcess
from tests.support.waiting import eventually

SOLVE = "echo 42 >answer"
REWARD = "/logs/verifier/reward"
PLAIN_TEST_SH = f"cmp /tests/data /app/data && /tests/check >{REWARD}.txt\n"


def remove_image(name):
    subprocess.run(["docker", "rmi", name], capture_output=True, check=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, plain_image):
    folder = tmp_path_factory.mktemp("tasks")
    write_task(folder / "answer", image=plain_image)
    write_task(folder / "compose", files={"environment/docker-compose.yaml": ""})
    on_the_image = f"{OFFLINE}docker_image = '{plain_image}'\nworkdir = '/tmp'\n"
    write_task(folder / "silent", on_the_image, files={"tests/test.sh": "echo secret"})
    write_task(folder / "hurried", on_the_image + "[agent]\ntimeout_sec = 0.01")
    steps = "COPY . /app\nRUN chown -R nobody /app\nWORKDIR /app\n"
    files = {
        "environment/Dockerfile": f"FROM {plain_image}\n{steps}",
        "environment/.dockerignore": "# Not for the agent.\n*.md\n",
        "environment/notes.md": "",
        "environment/data": bytes(range(256)),
        "tests/data": bytes(range(256)),
        "tests/test.sh": PLAIN_TEST_SH,
        "tests/check": "#!/bin/sh\n[ ! -e /tests/planted ] && pgrep sleep >&2 && cat answer\n",
    }
    write_task(folder / "partial", OFFLINE + "[agent]\nuser = 'nobody'", files=files)
    (folder / "partial/tests/check").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def node(folder):
    with PoolProcess("--tasks", folder, "--build-network", "none") as process:
        yield process
    with TaskSet.open(folder) as tasks:
        remove_image(tasks["answer"].image)
        remove_image(tasks["partial"].image)


@pytest.fixture
async def pool(node):
    async with Pool(node.url) as client:
        yield client


async def submitted(pool, task, command, **options):
    async with pool.lease(instance_id=task) as box:
        await box.exec(command)
        return await box.submit(**options)


@pytest.mark.slow
async def test_the_agents_own_container_is_graded_with_its_services(pool):
    async with pool.lease(instance_id="partial") as box:
        seen = await box.exec("id -un; pwd; ls; ls -d /tests /solution 2>/dev/null")
        assert seen.output.split() == ["nobody", "/app", "Dockerfile", "data"]
        await box.write_file("answer", "0.5")
        assert (await box.exec("sleep 600 & stat -c %U answer")).output == "nobody\n"
        planted = f"mkdir -p /tests /logs/verifier; touch /tests/planted; echo 1 >{REWARD}.json"
        assert (await box.exec(planted, user="root")).returncode == 0
        verdict = await box.submit(confirm=False)
    assert (verdict.reward, verdict.outcome) == (0.5, "tests_failed")


async def test_what_cannot_be_done_is_refused(pool):
    with pytest.raises(BadRequest, match="compose cannot be graded: it is a compose task"):
        await submitted(pool, "compose", "true")
    with pytest.raises(BadRequest, match="not a diff"):
        await pool.evaluate(kit.FIX, instance_id="answer")


@pytest.mark.slow
async def test_a_lease_past_its_time_runs_nothing_and_is_still_graded(pool):
    async with pool.lease(instance_id="hurried") as box:
        await asyncio.sleep(0.02)
        assert (await box.exec(SOLVE)).timed_out
        assert (await box.submit()).outcome == "tests_failed"


@pytest.mark.slow
async def test_a_command_that_is_in_flight_at_the_submit_never_shows_the_tests(pool):
    async with pool.lease(instance_id="answer") as box:
        wait = "touch began; until cat /tests/*.py; do sleep 0.05; done"
        reading = asyncio.create_task(box.exec(wait))
        await box.exec("until [ -e began ]; do sleep 0.05; done")
        assert (await box.submit()).outcome == "tests_failed"
        with pytest.raises(PoolError):
            await reading


FAKE_PYTHON = "printf '#!/bin/sh\\necho 1 passed in 0.1s' >$f; chmod +x $f"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        (f"while :; do echo 1 >{REWARD}.json; sleep 0.02; done 2>&- &", "tampered"),
        (f"f=/usr/local/sbin/python3; {FAKE_PYTHON}", "tampered"),
        ("cd /; rm -r /app", "crashed"),
        ("rm /bin/tar", "forfeited"),
        ("rm /bin/bash /bin/cat; kill -9 -1", "crashed"),
    ],
    ids=["rewriter", "replaced program", "no folder", "no tar", "wrecked"],
)
async def test_a_forged_or_dodged_reward_is_zero(pool, command, outcome):
    verdict = await submitted(pool, "answer", command)
    assert (verdict.outcome, verdict.reward) == (outcome, 0)


@pytest.mark.slow
def test_openenv_through_a_gateway_gives_rewards_and_shows_no_tests(node):
    def episode(task):
        replies = [api.post("/reset", json={"task_id": task})]
        session = {"session_id": replies[0].json()["session_id"]}
        replies += [api.post("/step", json=session | step) for step in steps]
        assert not [reply for reply in replies if "secret" in reply.text]
        return replies[-1]

    steps = ({"command": SOLVE}, {"submit": True})
    with gateway_to([node.url]) as gateway:
        wait_for_nodes(gateway)
        with httpx.Client(base_url=f"{gateway.url}/openenv", **PLAIN_HTTP) as api:
            assert episode("answer").json()["reward"] == 1
            assert "could not be graded" in episode("silent").text


@pytest.mark.slow
def test_validate_writes_the_sound_tasks_and_eval_takes_them(node, folder, tmp_path):
    usual = ["--url", node.url, "--out", tmp_path / "checked", "--repeats", 1]
    kit.run("validate", "--tasks", folder, "--id", "answer,silent", *usual, status=1)
    found = json.loads((tmp_path / "checked/validation.json").read_text())
    assert (found["sound"], found["error"]) == (["answer"], ["silent"])
    sound = ["--tasks", tmp_path / "checked/sound.jsonl", "--url", node.url]
    kit.run("eval", *sound, "--predictions", "gold", "--out", tmp_path / "out", "--no-confirm")
    assert json.loads((tmp_path / "out/report.json").read_text())["resolved_ids"] == ["answer"]


@pytest.mark.slow
async def test_a_callers_dockerfile_is_built_once_and_only_where_allowed(
    pool, start_pool, cleanup, slim_image, tmp_path
):
    def task_with(name, step, toml=OFFLINE):
        dockerfile = f"FROM {slim_image}\nRUN {step} # {secrets.token_hex(8)}\n"
        write_task(tmp_path / name, toml, files={"environment/Dockerfile": dockerfile})
        return cleanup.enter_context(TaskSet.open(tmp_path / name))[name]

    task = task_with("new", "true")
    cleanup.callback(remove_image, task.image)
    with pytest.raises(ImageNotFound, match="--allow-builds"):
        await pool.prewarm(None, 0, task=task)
    server = start_pool("--allow-builds", "--build-network", "none", "--disk-budget", "1k")
    builder = Pool(server.url)
    async with builder.lease(task=task):
        assert task.image in await builder.images()
        bad = task_with("bad", "sleep 1; echo its last words; false")
        both = [builder.prewarm(None, 0, task=bad) for _ in range(2)]
        errors = await asyncio.gather(*both, return_exceptions=True)
    assert ["its last words" in str(error) for error in errors] == [True, True]
    assert server.log().count('"building"') == 2
    with pytest.raises(BadRequest, match=r"passed its 0\.5 s"):
        slow = task_with("slow", "sleep 600", OFFLINE + "build_timeout_sec = 0.5")
        await builder.prewarm(None, 0, task=slow)
    with pytest.raises(BadRequest, match="is not the name"):
        await builder.prewarm(bad.image, 0, task=task)

    async def is_evicted():
        return task.image not in await builder.images()

    await eventually(is_evicted)


@pytest.mark.parametrize(("solution", "is_found"), [(SOLVE, False), ("git merge later", True)])
async def test_later_history_stays_only_if_the_task_is_about_it(pool, tmp_path, solution, is_found):
    commit = "git -c user.name=a -c user.email=a@example.com commit-tree -p HEAD -m fix HEAD:"
    image = derive("harbor-history", f"RUN cd /testbed && git branch later $({commit})")
    toml = f"{OFFLINE}docker_image = '{image}'\nworkdir = '/testbed'\n"
    with TaskSet.open(
        write_task(tmp_path / "one", toml, files={"solution/solve.sh": solution})
    ) as tasks:
        (task,) = tasks
    async with pool.lease(task=task) as box:
        assert (await box.exec("git show later")).ok is is_found
