"""A pool whose Docker engine takes only TLS with a client certificate."""

import random
import shutil
import subprocess

import pytest

from pool_client import SyncPool
from tests.batch import kit
from tests.operator.kit import swe_pool
from tests.support.engines import PrivateEngine
from tests.support.pools import PoolProcess, free_port

pytestmark = pytest.mark.timeout(900)
LISTS = {"FAIL_TO_PASS": [kit.TEST_SUB], "log_parser": "parse_log_pytest"}


@pytest.fixture(scope="module")
def engine(root, keys, slim_image):
    files = {"tlscacert": "ca.pem", "tlscert": "server.crt", "tlskey": "server.key"}
    settings = {"tlsverify": True} | {key: str(keys / name) for key, name in files.items()}
    engine = PrivateEngine(slim_image, settings=settings)
    engine.settings["hosts"].append("tcp://127.0.0.1:2376")
    with engine:
        yield engine


@pytest.fixture(scope="module")
def variables(engine, keys):
    """The engine has a network of its own, so its port is carried out through a socket file."""
    port, passage = free_port(), engine.folder / "passage"
    engine.spawn("socat", f"UNIX-LISTEN:{passage},fork,backlog=128", "TCP:127.0.0.1:2376")
    listen = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,backlog=128"
    with subprocess.Popen(["socat", listen, f"UNIX-CONNECT:{passage},retry=30"]) as relay:
        yield {
            "DOCKER_HOST": f"tcp://127.0.0.1:{port}",
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(keys),
        }
        relay.terminate()


@pytest.fixture(scope="module")
def pool(engine, variables):
    with PoolProcess(engine=engine, env=variables) as server:
        yield SyncPool(server.url, patience=0)


def test_an_episode_with_a_snapshot_and_large_files(pool, slim_image):
    data = random.Random(1).randbytes(20 << 20)
    with pool.lease(slim_image, setup="echo 1 >/installed") as box:
        box.write_file("/tmp/large", data)
        assert box.read_file("/tmp/large") == data
        assert box.exec("cat /installed && git apply", stdin=kit.FIX).returncode == 0
        assert box.submit(kit.script(), **LISTS).resolved


def test_work_is_copied_out_of_a_container_in_which_nothing_runs(pool, slim_image):
    with pool.lease(slim_image) as box:
        box.exec("git apply; rm /usr/bin/bash; kill -9 -1", stdin=kit.FIX)
        assert box.submit(kit.script(), confirm=False, **LISTS).resolved


def engine_finding(variables, tmp_path):
    done = swe_pool("doctor", "--state-dir", tmp_path, "--port", free_port(), **variables)
    return " ".join(done.stdout.split())


def test_what_is_set_for_the_web_does_not_come_between(variables, keys, tmp_path):
    for_the_web = {
        "REQUESTS_CA_BUNDLE": str(keys / "stranger.pem"),
        "https_proxy": f"http://127.0.0.1:{free_port()}",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    assert f"at {variables['DOCKER_HOST']}, on" in engine_finding(variables | for_the_web, tmp_path)


def test_an_engine_that_a_stranger_signed_is_refused_with_the_cure(variables, keys, tmp_path):
    folder = shutil.copytree(keys, tmp_path / "keys")
    shutil.copy(folder / "stranger.pem", folder / "ca.pem")
    said = engine_finding(variables | {"DOCKER_CERT_PATH": str(folder)}, tmp_path)
    assert "certificate verify failed" in said
    assert "DOCKER_CERT_PATH" in said
    assert "systemctl start" not in said
