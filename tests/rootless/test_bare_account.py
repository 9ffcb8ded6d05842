"""With no subordinate ids, no cgroup and no /dev/net/tun, and with no Docker to choose."""

import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool_client import BadRequest, EngineUnavailable, SyncPool
from pool_server.runtime.choice import choose
from tests.conformance.shell import sh
from tests.conformance.test_images import UNUSUAL
from tests.support import images
from tests.support.pools import PoolExited, clean_environment
from tests.support.waiting import wait_until

SWE_POOL = [sys.executable, "-c", "from pool_cli.main import main; main()"]
UNCHOSEN = {"SWE_POOL_RUNTIME": ""}
TAKE_EVERY_PID = """
import os, time
count = 0
try:
    while os.fork():
        count += 1
    time.sleep(600)
except BlockingIOError:
    print(count)
    os.killpg(0, 9)
"""


@pytest.fixture(scope="module")
def server(bare_account):
    with bare_account.pool("--eval-network", "none", "--pids-limit", 64, env=UNCHOSEN) as process:
        yield process


@pytest.fixture(scope="module")
def pool(server):
    return SyncPool(server.url, patience=0)


@pytest.fixture(scope="module")
def image(bare_account, slim_image):
    return bare_account.provide(slim_image)


def swe_pool(account, *arguments, **variables):
    env = clean_environment(**account.env, **variables, COLUMNS="400", SWE_POOL_PORT="0")
    argv = [*account.prefix, *SWE_POOL, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(argv, env=env, cwd=account.home, check=False, **pipes)


def test_the_server_chooses_the_runtime_and_says_what_it_lacks(server):
    assert "using the rootless runtime, because this machine has no Docker" in server.log()
    assert "memory: not limited" in server.log()


def test_an_episode_and_a_fork_work(pool, image):
    with pool.lease(image) as box:
        assert sh(box, "id -u; echo '# edited' >>calc.py; mkdir -m 0 /closed") == "0\n"
        with box.fork(1) as (child,):
            assert child.submit("grep edited calc.py").resolved


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"memory": "1g"}, "cannot limit a container's memory"),
        ({"cpus": 1}, "cannot limit a container's CPU"),
        ({"network": "public"}, "cannot open /dev/net/tun"),
        ({"allow": ["192.0.2.7"]}, "cannot open /dev/net/tun"),
    ],
)
def test_a_request_for_what_cannot_be_had_is_refused(pool, image, asked, said):
    with pytest.raises(BadRequest, match=said):
        pool.request("POST", "/allocate", {"image": image, **asked})


def test_a_flag_for_what_cannot_be_had_is_refused(bare_account):
    with pytest.raises(PoolExited, match=r"--memory: .* cannot limit"):
        bare_account.pool("--memory", "1g").__enter__()
    with pytest.raises(PoolExited, match="cannot open /dev/net/tun"):
        bare_account.pool("--network", "public").__enter__()


def test_a_failure_while_the_node_runs_out_of_memory_is_no_verdict(bare_account, image):
    (counts := bare_account.home / "vmstat").write_text("oom_kill 0\n")
    constants = {"pool_server.grading.source._KERNELS_COUNTS": str(counts)}
    with (
        bare_account.pool("--eval-network", "none", constants=constants) as server,
        ThreadPoolExecutor() as threads,
    ):
        evaluate = SyncPool(server.url, patience=0).evaluate
        grading = threads.submit(
            evaluate, "", "sleep 1; false", image=image, allow_empty_patch=True
        )
        kills = itertools.count(1)
        wait_until(lambda: counts.write_text(f"oom_kill {next(kills)}\n") and grading.done())
    with pytest.raises(EngineUnavailable, match="ran out of memory"):
        grading.result()


def test_the_one_user_is_the_images_and_a_second_is_refused(bare_account, pool):
    with pool.lease(bare_account.provide(images.derive("unusual", UNUSUAL))) as box:
        assert sh(box, "whoami; echo ~; touch new") == "agent\n/home/agent\n"
        with pytest.raises(BadRequest, match="one user only"):
            box.exec("whoami", user="root")


def test_a_runaway_lease_is_held_and_comes_before_the_server_for_the_kernel(pool, image):
    with pool.lease(image) as box, pool.lease(image) as other:
        taken = box.exec(["python3", "-uc", TAKE_EVERY_PID])
        assert 32 < int(taken.output) < 64
        assert sh(other, "cat /proc/1/oom_score_adj /proc/self/oom_score_adj") == "500\n1000\n"
        assert int(sh(other, "nice")) >= 10


def test_doctor_says_what_cannot_be_had_and_why(bare_account):
    done = swe_pool(bare_account, "doctor")
    printed = " ".join(done.stdout.split())
    assert done.returncode == 1  # The default of --eval-network cannot be had.
    for words in ("rootless, with", "no cgroup with the memory", "/etc/subuid", "/dev/net/tun"):
        assert words in printed
    assert swe_pool(bare_account, "doctor", "--eval-network", "none").returncode == 0


def test_the_demo_runs_and_says_on_what(bare_account):
    done = swe_pool(bare_account, "demo")
    assert done.returncode == 0, done.stdout
    assert "Using the rootless runtime" in done.stdout
    assert re.search(r"a right fix +resolved", done.stdout)


def test_a_pool_keeps_its_runtime_when_its_engine_is_gone(bare_account):
    engine = {"SWE_POOL_DOCKER_HOST": f"unix://{bare_account.home}/absent"}
    server = bare_account.pool(env=UNCHOSEN | engine)
    with server:
        assert not SyncPool(server.url).status().nodes[0].healthy
        server.kill()
        assert choose(None, server.state_dir) == ("docker", "this pool ran on it before")
