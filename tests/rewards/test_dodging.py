"""Whatever an agent does to its container, it gets a verdict. What we do to it never is one."""

import asyncio
import os
import signal
from contextlib import closing

import docker
import pytest

from pool_client import ContainerLost, Pool, PoolError
from pool_client.openenv import SweEnv
from tests.batch import kit
from tests.support.pools import PoolProcess
from tests.support.waiting import wait_until

FIX = "echo '# fixed' >>calc.py"
CHECK = "grep fixed calc.py"
END = "prlimit --pid 1 --cpu=0:0; yes >/proc/1/fd/3"
HANGS = (
    "rm /usr/bin/{0}; printf '#!/bin/dash\\nexec sleep 600\\n' >/usr/bin/{0}; chmod +x /usr/bin/{0}"
)
slow = pytest.mark.slow
WRECKS = [
    pytest.param(END, id="killed"),
    pytest.param("rm /usr/bin/git", id="no git"),
    pytest.param("rm /usr/bin/bash", id="no bash", marks=slow),
    pytest.param(f"(sleep 0.5; {END}) &>/dev/null & sleep 0.1", id="killed later", marks=slow),
    pytest.param("rm -rf /tmp /var/tmp; head -c 1G /dev/zero >/dev/shm/x", id="full", marks=slow),
    pytest.param(HANGS.format("git"), id="git hangs", marks=slow),
    pytest.param(HANGS.format("bash"), id="bash hangs", marks=slow),
    pytest.param(
        "python3 -c 'import os, time\nwhile 1:\n try: os.fork() or time.sleep(600)\n"
        " except OSError: time.sleep(0.01)' &>/dev/null & sleep 2",
        id="no pids",
        marks=slow,
    ),
]


@pytest.fixture(scope="module")
def engine():
    with closing(docker.from_env()) as client:
        yield client.api


@pytest.fixture(scope="module")
def one_slot(tmp_path_factory):
    tasks = kit.save(tmp_path_factory.mktemp("tasks") / "tasks.jsonl", [kit.task("calc")])
    with PoolProcess(
        "--max-containers-per-node", 1, "--pids-limit", 64, "--tasks", tasks
    ) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("wreck", WRECKS)
async def test_a_fix_in_a_wrecked_container_is_graded_on_a_full_pool(one_slot, slim_image, wreck):
    async with Pool(one_slot.url, patience=0).lease(slim_image, memory="256m") as box:
        await box.exec(FIX)
        await box.exec(wreck, timeout=10)
        await asyncio.sleep(1 if "&>" in wreck else 0)
        await box.heartbeat()
        verdict = await box.submit(CHECK)
    assert (verdict.outcome, verdict.reward) == ("resolved", 1)


@pytest.mark.slow
async def test_an_unchanged_worker_gets_answers_and_a_readable_diff(box):
    await box.exec(f"{FIX}; rm -rf /usr/bin; kill -9 -1")
    result = await box.exec("true")
    assert result.returncode == 126
    assert "cannot start bash" in result.output
    assert "\n+# fixed\n" in await box.diff()


@pytest.mark.parametrize("wreck", [":", pytest.param("rm /usr/bin/git", marks=slow)])
async def test_a_diff_past_the_limit_forfeits(start_pool, slim_image, wreck):
    limits = {f"pool_server.sandbox.{name}.MAX_DIFF": 1 << 20 for name in ("tree", "outside")}
    pool = Pool(start_pool(constants=limits).url)
    async with pool.lease(slim_image) as box:
        await box.exec(f"{FIX}; head -c 2M /dev/urandom >noise; {wreck}")
        verdict = await box.submit(CHECK)
        assert (await pool.status()).total_leases == 0
    assert (verdict.outcome, verdict.reward, verdict.resolved) == ("forfeited", 0, False)
    assert "limit" in verdict.error


@pytest.mark.slow
async def test_a_patch_that_wrecks_its_evaluation_gets_a_verdict(box):
    await box.exec(
        "echo 'import os; os.system(\"rm -rf /usr/bin; kill -9 -1\"); assert 0' >>calc.py"
    )
    verdict = await box.submit(kit.script())
    assert (verdict.outcome, verdict.reward) == ("crashed", 0)


@slow
async def test_an_agent_that_deletes_its_folder_goes_on_to_a_verdict(box):
    await box.exec("rm -rf /testbed")
    after = await box.exec("ls")
    assert after.returncode != 0 and "/testbed is gone" in after.output
    assert (await box.submit(CHECK)).reward == 0


@pytest.mark.parametrize(
    "path", [pytest.param("a" * 300, marks=slow, id="long"), ".git/hooks/post-checkout"]
)
async def test_a_patch_that_must_not_be_written_is_rejected(pool, plain_image, path):
    patch = kit.edit(path, None, "x\n")
    verdict = await pool.evaluate(patch, "true", image=plain_image, allow_empty_patch=True)
    assert verdict.outcome == "patch_rejected"


@slow
async def test_a_hang_that_lies_about_its_cpu_is_a_timeout(start_pool, plain_image):
    server = start_pool(constants={"pool_server.grading.cores._OVERLOAD": 1e9})
    liar = (
        "#!/real-bash\n"
        'echo() { [[ $1 == "$((wanting - 1)) $used" ]] && set -- 4 1; builtin echo "$@"; }\n'
        'export -f echo; exec /real-bash "${@/#-pc/-c}"'
    )
    script = 'mv /usr/bin/bash /real-bash; echo "$LIAR" >$BASH; chmod +x $BASH; sleep 600'
    options = {"env": {"LIAR": liar}, "timeout": 3, "allow_empty_patch": True}
    verdict = await Pool(server.url).evaluate("", script, image=plain_image, **options)
    assert verdict.outcome == "timeout"


@pytest.mark.slow
async def test_an_openenv_episode_goes_on_to_its_reward(one_slot):
    async with SweEnv(f"{one_slot.url}/openenv") as env:
        await env.reset(task_id="calc")
        for command in ("echo >>calc.py", END, "true"):
            assert not (await env.step({"command": command})).done
        last = await env.step({"submit": True})
    assert (last.done, last.reward, last.observation.outcome) == (True, 0, "tests_failed")


@pytest.mark.parametrize("way", ["kill", "remove", "signal"])
async def test_the_operators_end_of_a_container_is_an_error(box, engine, way):
    # A job left running could have ended the container, so only the engine's record clears it.
    await box.exec(FIX if way == "signal" else f"{FIX}; sleep 600 &")
    if way == "kill":
        engine.kill(box.container_id)
    elif way == "remove":
        engine.remove_container(box.container_id, force=True)
    else:
        await asyncio.sleep(2.5)  # Long enough for the last command to be above suspicion.
        os.kill(engine.inspect_container(box.container_id)["State"]["Pid"], signal.SIGKILL)
        engine.wait(box.container_id)
    with pytest.raises(ContainerLost):
        await box.submit(CHECK)


@pytest.mark.slow
async def test_a_submit_cut_short_by_a_crash_is_graded_when_it_is_repeated(start_pool, slim_image):
    server = start_pool()
    pool = Pool(server.url, patience=0)
    box = pool.attach((await pool.request("POST", "/allocate", {"image": slim_image}))["lease_id"])
    await box.exec(FIX)
    first = asyncio.create_task(box.submit(f"{CHECK} && sleep 600"))
    await asyncio.to_thread(wait_until, lambda: any(server.state_dir.glob("evaluations/**/*.*")))
    server.kill()
    with pytest.raises(PoolError):
        await first
    server.start()
    assert (await box.submit(CHECK)).resolved
