"""deploy/, each file through its own tool. Whatever needs the Docker socket gets a private one."""

import configparser
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pool_client import SyncPool
from tests.support import images
from tests.support.building import NAMESPACE
from tests.support.engines import PrivateEngine
from tests.support.paths import ROOT
from tests.support.pools import clean_environment, free_port
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd/swe-pool.service"
EXTRAS = ("swebench", "kubernetes")
ENV = "SWE_POOL_TOKEN=full\nSWE_POOL_READ_TOKEN=look\nGRAFANA_PASSWORD=grafana\n"
# Runs in the engine's network, and prints a verdict's outcome.
EPISODE = """
import sys
from pool_client import SyncPool
box = SyncPool("http://127.0.0.1:18090", "full").attach(sys.argv[1])
print(box.submit("grep 42 answer").outcome)
"""


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def compose(folder):
    program = [found] if (found := shutil.which("docker-compose")) else [tool("docker"), "compose"]
    return [*program, "--project-directory", folder, "--file", folder / "compose.yaml"]


def installed(text):
    return text.replace("/opt/swe-pool", sys.prefix)


def test_systemd_accepts_the_unit(tmp_path):
    (unit := tmp_path / UNIT.name).write_text(installed(UNIT.read_text()))
    assert UNIT.name not in run(tool("systemd-analyze"), "verify", unit)


def test_the_units_command_needs_a_token_and_then_serves(tmp_path):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(installed(UNIT.read_text()).replace("/var/lib/swe-pool", str(tmp_path)))
    service = unit["Service"]
    lines = service["Environment"].split() + UNIT.with_suffix(".env").read_text().splitlines()
    env = clean_environment(**dict(line.split("=", 1) for line in lines if line[:1].isupper()))
    command = service["ExecStart"].split()

    refused = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert str(refused.returncode) == service["RestartPreventExitStatus"]
    assert "SWE_POOL_TOKEN" in refused.stderr

    env |= {"SWE_POOL_TOKEN": "t", "SWE_POOL_HOST": "127.0.0.1", "SWE_POOL_PORT": str(free_port())}
    with subprocess.Popen(command, env=env, cwd=tmp_path) as process:
        try:
            assert SyncPool(f"http://127.0.0.1:{env['SWE_POOL_PORT']}", "t").status().nodes
        finally:
            process.terminate()
    assert process.returncode == 0


def test_promtool_accepts_the_configuration(tmp_path):
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    (token := tmp_path / "token").touch()
    config = folder / "prometheus.yml"
    config.write_text(config.read_text().replace("/tmp/read-token", str(token)))
    assert "1 rule files found" in run(tool("promtool"), "check", "config", config)


def test_compose_names_a_missing_setting_and_mounts_only_what_exists(tmp_path):
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy")
    (folder / ".env").write_text(ENV)
    with pytest.raises(AssertionError, match="DOCKER_GID"):
        run(*compose(folder), "config", env=clean_environment())
    config = run(*compose(folder), "config", env=clean_environment(DOCKER_GID="1"))
    mounted = [word.split(":")[0] for word in config.split() if word.startswith(f"{folder}/")]
    assert len(mounted) >= 3
    assert all(Path(path).exists() for path in mounted)
    assert "/etc/grafana/dashboards/swe-pool.json" in config
    assert json.loads((folder / "grafana/dashboards/swe-pool.json").read_text())["panels"]


@pytest.fixture(scope="module")
def engine(root, plain_image):
    with PrivateEngine(plain_image) as engine:
        yield engine


def build(engine, context, tag, *options):
    engine.docker("build", "--network=none", "--tag", tag, *options, context)


def build_image(engine, tag, extras, *options):
    """The real Dockerfile, on a local base with pip, from wheels that the host downloads."""
    base = f"{NAMESPACE}/python"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    version = engine.docker("run", "--rm", images.plain(), "python3", "--version").split()[1]
    for_image = [f"--python-version={version}", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as scratch:
        run(*pip, "install", *for_image, "--target", f"{scratch}/base/pip", "pip")
        Path(scratch, "base/Dockerfile").write_text(
            f"FROM {images.plain()}\nCOPY pip /usr/local/lib/python3.11/dist-packages\n"
            "COPY libstdc++.so.6 /usr/lib/\n"
        )
        # Any image with apt has it, and ours has no apt.
        shutil.copy(next(Path("/usr/lib").glob("*-linux-gnu/libstdc++.so.6")), f"{scratch}/base")
        build(engine, f"{scratch}/base", base)

        context = Path(scratch, "context")
        shutil.copytree(ROOT, context, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        shutil.copy(ROOT / ".dockerignore", context)
        # pip would choose among the pins by the host's version of Python, and not the image's.
        pins, chosen = Path(scratch, "pins.txt"), [f"--extra={name}" for name in extras]
        resolve = [ROOT / "scripts/uv-pip.sh", sys.prefix, "compile", f"--python-version={version}"]
        resolve += ["--constraint", ROOT / "constraints.txt", "--output-file", pins, *chosen]
        run(*resolve, ROOT / "pyproject.toml", "-", input="hatchling")
        run(*pip, "download", *for_image, "--no-deps", "--dest", context / "wheels", "-r", pins)
        usual = ["--file", context / "deploy/Dockerfile", "--build-arg", f"BASE={base}"]
        build(engine, context, tag, *usual, *options)
    return tag


@pytest.mark.long
def test_the_image_has_its_extras_and_will_not_start_open_to_everyone(engine):
    image = build_image(engine, "swe-pool:full", EXTRAS)
    start = ["run", "--rm", "--network=none", "--read-only", "--tmpfs=/tmp"]
    imports = "import kubernetes_asyncio, swebench.harness.grading, pool_server.gateway.app, os"
    user = engine.docker(
        *start, "--entrypoint=python", image, "-c", f"{imports}; print(os.getuid())"
    )
    assert user == "10001"
    with pytest.raises(AssertionError, match="SWE_POOL_TOKEN"):
        engine.docker(*start, image)


@pytest.mark.long
def test_compose_runs_an_episode_across_a_new_container_and_prometheus_sees_it(
    engine, plain_image, tmp_path
):
    build_image(engine, "swe-pool", (), "--build-arg", "EXTRAS=")
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy")
    socket_path = engine.host.removeprefix("unix://")
    (folder / ".env").write_text(
        f"{ENV}DOCKER_SOCKET={socket_path}\nDOCKER_GID={Path(socket_path).stat().st_gid}\n"
        f"DOCKER_ROOT={engine.folder}/data\nSWE_POOL_WARM_PER_IMAGE=0\n"
    )
    # The host's Prometheus stands in for the published image, which needs a registry.
    (stand_in := tmp_path / "prometheus").mkdir()
    shutil.copy(tool("prometheus"), stand_in)
    (stand_in / "Dockerfile").write_text(
        f"FROM {plain_image}\nCOPY prometheus /usr/bin/\n"
        "RUN install -d -o nobody /prometheus\nUSER nobody\nWORKDIR /prometheus\n"
    )
    (name,) = (w for w in (DEPLOY / "compose.yaml").read_text().split() if w.startswith("prom/"))
    build(engine, stand_in, name)

    def up(*arguments):
        env = clean_environment(DOCKER_HOST=engine.host)
        run(*compose(folder), "up", "--detach", "--no-build", *arguments, env=env)

    def python(code, *arguments):
        return engine.run(sys.executable, "-c", code, *arguments)

    def query(expression):
        fetch = "import httpx, sys; print(httpx.get(sys.argv[1], trust_env=False).text)"
        try:
            return json.loads(python(fetch, f"http://127.0.0.1:9090/api/v1/{expression}"))["data"]
        except (AssertionError, ValueError):
            return {"result": []}  # It is still starting.

    up("pool", "prometheus")
    lease_id = python(
        "import sys; from pool_client import SyncPool\n"
        "pool = SyncPool('http://127.0.0.1:18090', 'full')\n"
        "box = pool.attach(pool.request('POST', '/allocate', {'image': sys.argv[1]})['lease_id'])\n"
        "box.exec('echo 42 >answer'); print(box.lease_id)",
        plain_image,
    )
    wait_until(lambda: query("query?query=swe_pool_leases==1")["result"], 180)
    assert query("query?query=swe_pool_disk_free_bytes{disk='engine'}>0")["result"]
    assert query("rules")["groups"]
    up("--force-recreate", "pool")
    assert python(EPISODE, lease_id) == "resolved"
