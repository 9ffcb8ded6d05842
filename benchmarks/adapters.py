"""Harbor and Inspect on the same 20 small tasks, with their own Docker backend and with a pool.

It uses the environments that `make test-adapters` makes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import docker

from benchmarks.measure import Comparison, cpu_seconds, show
from tests.harbor.kit import write_task
from tests.support import images
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess, clean_environment

TASKS, AT_ONCE = 20, 4
ENVIRONMENTS = Path(sys.prefix, "adapters")


def harbor(folder, image, on_the_pool, run):
    for number in range(TASKS):
        toml = f'[environment]\ndocker_image = "{image}"\nworkdir = "/testbed"\n'
        write_task(folder / f"tasks/{number}", toml, image)
    agent = "benchmarks.frameworks.harbor_agent:Agent"
    backend = "pool_client.harbor:PoolEnvironment" if on_the_pool else "docker"
    flags = ["--path", "tasks", "--agent", agent, "--env", backend, "--n-concurrent", AT_ONCE]
    run(ENVIRONMENTS / "harbor/bin/harbor", "run", *flags)
    trials = [json.loads(path.read_text()) for path in folder.glob("jobs/*/*/result.json")]
    assert [trial["verifier_result"]["rewards"]["reward"] for trial in trials] == [1] * TASKS


def inspect(folder, image, on_the_pool, run):
    service = {"image": image, "x-local": True, "working_dir": "/testbed", "network_mode": "none"}
    service |= {"command": "tail -f /dev/null", "init": True}  # As in Inspect's own examples.
    (folder / "compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    flags = ["swe-pool" if on_the_pool else "docker", TASKS, AT_ONCE]
    run(ENVIRONMENTS / "inspect/bin/python", "-m", "benchmarks.frameworks.inspect_task", *flags)


def compose_configuration():
    """Both frameworks need Compose 2, which conda-forge has, as a plugin of the docker command."""
    prefix = ENVIRONMENTS / "compose"
    if not (plugin := prefix / "cli-plugins/docker-compose").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", "docker-compose=2.40"], check=True)
        plugin.parent.mkdir()
        plugin.symlink_to(prefix / "bin/docker-compose")
    return str(prefix)


def compare(framework, image):
    name = framework.__name__.capitalize()
    whole = Comparison(f"{name}: {TASKS} tasks, end to end", aim=3)
    command = Comparison("  one command", aim=10)
    for side in ("baseline", "pool"):
        with tempfile.TemporaryDirectory() as scratch, PoolProcess("--warm-per-image", 4) as server:
            folder = Path(scratch)
            env = clean_environment(
                SWE_ENV_SERVER_URL=server.url,
                DOCKER_CONFIG=compose_configuration(),
                HARBOR_TELEMETRY="off",
                LITELLM_LOCAL_MODEL_COST_MAP="True",
                COMMAND_TIMES=str(folder / "times"),
                PYTHONPATH=str(ROOT),
            )

            def run(*argv, folder=folder, env=env, side=side):
                began = time.perf_counter()
                words = list(map(str, argv))
                subprocess.run(words, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
                getattr(whole, side).seconds.append(time.perf_counter() - began)

            before, used = os.times(), cpu_seconds(server.pid)
            framework(folder, image, side == "pool", run)
            after, used = os.times(), cpu_seconds(server.pid) - used
            getattr(command, side).seconds += map(float, (folder / "times").read_text().split())
            own = sum(after[2:4]) - sum(before[2:4])
            print(f"{framework.__name__}, {side}: CPU of it {own:.1f} s, of the pool {used:.1f} s")
    return [whole, command]


def main():
    if not all((ENVIRONMENTS / name).exists() for name in ("harbor", "inspect")):
        print("Left out: run `make test-adapters` first.")
        return True
    with closing(docker.from_env()) as client:
        if int(client.version()["Version"].partition(".")[0]) < 24:
            print("Left out: Inspect's own backend needs Docker 24. Name one in DOCKER_HOST.")
            return True
    show([*compare(harbor, images.plain()), *compare(inspect, images.plain())])
    return True
