"""The client, through the shipped nginx configuration, to a pool, and by a gateway to one."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pool_client import PoolError, PoolUnreachable, SyncPool
from tests.deploy.test_deploy import DEPLOY, run
from tests.gateway.kit import gateway_to, wait_for_nodes
from tests.openenv import images
from tests.support.pools import PoolProcess, clean_environment, free_port
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)
TOKEN = {"SWE_POOL_TOKEN": "a-token"}


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(server, keys, folder):
    port, site = free_port(), (DEPLOY / "nginx/swe-pool.conf").read_text()
    site = site.replace("18090", str(server.port)).replace("18443", f"127.0.0.1:{port}")
    site = site.replace("/etc/swe-pool", str(keys))
    (config := folder / f"{port}.conf").write_text(
        f"daemon off; pid {folder}/{port}.pid; error_log stderr; events {{}} http {{\n{site}}}"
    )
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", config]) as process:
        try:
            wait_until(lambda: listens(port))
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def node():
    with PoolProcess(env=TOKEN) as process:
        yield process


@pytest.mark.parametrize("behind", ["pool", "gateway"])
def test_a_worker_does_all_its_work_over_tls(behind, node, keys, plain_image, tmp_path, cleanup):
    variables = TOKEN | {"SSL_CERT_FILE": str(keys / "ca.pem")}
    url = cleanup.enter_context(nginx(node, keys, tmp_path))
    if behind == "gateway":
        gateway = gateway_to([url], env=variables)
        gateway.forks = False  # A forked one would keep the authorities of this process.
        cleanup.enter_context(gateway)
        wait_for_nodes(gateway, {"Authorization": f"Bearer {TOKEN['SWE_POOL_TOKEN']}"})
        url = cleanup.enter_context(nginx(gateway, keys, tmp_path))
    env = clean_environment(**variables)
    worker = [sys.executable, Path(__file__).with_name("worker.py")]
    assert "done" in run(*worker, url, plain_image, images.small(), env=env)


def test_a_certificate_that_is_not_trusted_is_not_tried_again(node, keys, tmp_path):
    with (
        nginx(node, keys, tmp_path) as url,
        pytest.raises(PoolError, match="SSL_CERT_FILE") as raised,
    ):
        SyncPool(url, "a-token").status()
    assert not isinstance(raised.value, PoolUnreachable)


def test_plain_http_to_the_tls_port_says_so(node, keys, tmp_path):
    with nginx(node, keys, tmp_path) as url, pytest.raises(PoolError, match="HTTPS port"):
        SyncPool(url.replace("https", "http"), "a-token", patience=0).status()
