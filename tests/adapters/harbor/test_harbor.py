"""Harbor's own command, unchanged, on small tasks of ours."""

import json
import os
import re
import shlex
import subprocess

import pytest

from pool_client import SyncPool
from tests.harbor.kit import OFFLINE, write_task
from tests.network import lab as labs
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)
MANUAL = (ROOT / "docs/harbor-environment.md").read_text()
COMMAND = shlex.split(re.search(r"^harbor run .*", MANUAL, re.MULTILINE)[0])
NO_DOCKERFILE = {"environment/Dockerfile": None, "environment/.keep": ""}


@pytest.fixture(scope="module")
def server():
    with PoolProcess("--allow-builds", "--build-network", "none", "--lease-ttl", "20") as process:
        yield process


def start(folder, url, *flags):
    """The manual's command, in a folder that has `tasks`."""
    env = os.environ | {"SWE_ENV_SERVER_URL": url, "HARBOR_TELEMETRY": "off", "HOME": str(folder)}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or its import would download one.
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*COMMAND, *flags], cwd=folder, env=env, text=True, **pipes)


def run(folder, url, *flags, job="job"):
    """Each task's reward, or else the type of its exception."""
    print(start(folder, url, "--job-name", job, *flags).communicate()[0])
    found = {}
    for path in folder.glob(f"jobs/{job}/*/result.json"):
        trial = json.loads(path.read_text())
        print(trial["task_name"], trial["exception_info"])
        verdict = trial["verifier_result"]
        found[trial["task_name"]] = (
            verdict["rewards"]["reward"] if verdict else trial["exception_info"]["exception_type"]
        )
    return found


def checks(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def scripted(folder, solution, condition, toml, dockerfile=None):
    files = {"solution/solve.sh": f"#!/bin/bash\n{solution}\n", "tests/test.sh": checks(condition)}
    files |= {"environment/Dockerfile": dockerfile} if dockerfile else NO_DOCKERFILE
    write_task(folder, toml, files=files)


def test_the_oracle_scores_1_and_nop_0(server, slim_image, tmp_path):
    tasks, base = tmp_path / "tasks", f"FROM {slim_image}\n"
    prebuilt = f'{OFFLINE}docker_image = "{slim_image}"\n'
    write_task(tasks / "dockerfile", image=slim_image)
    write_task(tasks / "image", prebuilt + 'workdir = "/new/app"\n', files=NO_DOCKERFILE)
    scripted(
        tasks / "users",
        "id -un >/tmp/agent; echo $WORD >>/tmp/agent",
        '[ "$(id -un; cat /tmp/agent)" = "$(printf "root\\nnobody\\nit\'s")" ]',
        f'{prebuilt}env = {{WORD = "it\'s"}}\n[agent]\nuser = "nobody"\n',
    )
    scripted(
        tasks / "entrypoint",
        "until [ -p /asks ]; do sleep 0.1; done; echo >/asks; sleep 1",
        "[ -s /served ]",
        OFFLINE,
        base + "ENTRYPOINT mkfifo /asks && cat /asks >/served\n",
    )
    later = "git commit -qm later --allow-empty && git tag later && git reset -q --hard HEAD~"
    history = f"{base}WORKDIR /testbed\nENV EMAIL=a@b.test GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a\n"
    history += f"RUN {later}\n"
    has_it = "[ -e /done ] && git rev-parse later >&2"
    scripted(tasks / "hidden", "touch /done", has_it.replace("git", "! git"), OFFLINE, history)
    scripted(tasks / "about-git", "git merge later && touch /done", has_it, OFFLINE, history)
    names = [each.name for each in tasks.iterdir()]

    assert run(tmp_path, server.url) == dict.fromkeys(names, 1)
    assert run(tmp_path, server.url, "--agent", "nop", job="nop") == dict.fromkeys(names, 0)
    wait_until(lambda: not server.containers())


def test_an_agent_out_of_time_is_ended_and_a_fault_is_no_zero(server, slim_image, tmp_path):
    prebuilt = f'{OFFLINE}docker_image = "{slim_image}"\n'
    scripted(
        tmp_path / "tasks/slow",
        "setsid sleep 777 & sleep 1; pgrep -fx 'sleep 777' >/seen; sleep 777",
        "[ -s /seen ] && ! pgrep -fx 'sleep 777' >&2",
        prebuilt + "[agent]\ntimeout_sec = 8\n",
    )
    scripted(tmp_path / "tasks/greedy", "true", "true", prebuilt + "memory_mb = 99999999\n")
    assert run(tmp_path, server.url) == {"slow": 1, "greedy": "BadRequest"}


def test_a_killed_harbor_leaves_no_container(server, slim_image, tmp_path):
    toml = f'{OFFLINE}docker_image = "{slim_image}"\n'
    scripted(tmp_path / "tasks/slow", "touch /began; sleep 777", "true", toml)
    pool = SyncPool(server.url)

    def began():
        leases = pool.request("GET", "/leases", params={"run": "killed"})["leases"]
        return leases and not pool.attach(leases[0]["lease_id"]).exec("ls /began").returncode

    with start(tmp_path, server.url, "--job-name", "killed") as harbor:
        wait_until(began, 300)
        harbor.kill()
    wait_until(lambda: not server.containers(), 100)


def test_with_no_pool_harbor_says_so_and_runs_nothing(slim_image, tmp_path):
    write_task(tmp_path / "tasks/any", image=slim_image)
    with PoolProcess() as gone:
        pass
    harbor = start(tmp_path, gone.url)
    assert gone.url in harbor.communicate()[0]
    assert harbor.returncode != 0


def test_each_network_policy_holds_in_its_phase(root, slim_image, tmp_path):
    targets = [labs.PUBLIC[0], "model.test", labs.INDEX, labs.PRIVATE[1], labs.PRIVATE[-1]]
    public, name, address, _, sixth = targets
    dial = labs.dial(*targets)

    def policy(reaches):
        if reaches in ([], [public]):
            return f'network_mode = "{"public" if reaches else "no-network"}"\n'
        ranges = {sixth: "fd09::/64", labs.PRIVATE[1]: "172.31.0.0/16"}
        hosts = [ranges.get(each, each) for each in reaches]
        return f'network_mode = "allowlist"\nallowed_hosts = {json.dumps(hosts)}\n'

    phases = {
        "none": ([], [], []),
        "public": ([public], [public], [public]),
        "listed": (targets[1:], targets[1:], targets[1:]),
        "cut-for-the-agent": ([public], [name], [public]),
        "opened-for-the-tests": ([], [], [address]),
    }
    for task, (baseline, agent, verifier) in phases.items():
        scripted(
            tmp_path / "tasks" / task,
            f"{dial} >/seen",
            f"[ \"$(cat /seen; {dial})\" = '{json.dumps(agent)}\n{json.dumps(verifier)}' ]",
            f'[environment]\ndocker_image = "{slim_image}"\n{policy(baseline)}'
            f"[agent]\n{policy(agent)}[verifier]\n{policy(verifier)}",
        )
    with labs.lab(slim_image) as lab, lab.pool() as server:
        assert run(tmp_path, server.url) == dict.fromkeys(phases, 1)
        assert run(tmp_path, server.url, "--agent", "nop", job="nop") == dict.fromkeys(phases, 0)
