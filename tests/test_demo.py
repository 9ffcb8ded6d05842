"""`swe-pool demo`, run as a user runs it, and the pool that it starts for itself."""

import io
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import docker
import pytest
from rich.console import Console

from eval_scripts.demo import episodes, image, run
from eval_scripts.local_pool import own_pool, pool_url
from pool_client import Outcome, PoolError, SyncPool
from tests.support import images
from tests.support.pools import clean_environment
from tests.support.waiting import wait_until

SWE_POOL = [sys.executable, "-c", "from pool_cli.main import main; main()"]


@pytest.fixture
def engine(start_engine):
    """An engine with no image and no network, so that whatever is on it is the demo's."""
    return start_engine()


@contextmanager
def demo(folder, docker_host):
    """With a `.env` that would break a pool which read it, and no program on the path."""
    (folder / ".env").write_text("SWE_POOL_LEASE_TTL=nonsense\n")
    (folder / "tmp").mkdir()
    with subprocess.Popen(
        [*SWE_POOL, "demo"],
        cwd=folder,
        env=clean_environment(DOCKER_HOST=docker_host, TMPDIR=str(folder / "tmp"), PATH=""),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def leftovers(engine, folder):
    with closing(engine.client()) as client:
        found = client.api.containers(all=True) + client.api.images(all=True)
    return found + list((folder / "tmp").iterdir())


@pytest.mark.slow
def test_the_demo_needs_only_an_engine_and_leaves_nothing(engine, tmp_path):
    with demo(tmp_path, engine.host) as process:
        printed = process.communicate()[0]
    assert process.returncode == 0, printed
    assert re.search(r"a right fix +resolved +1\.0 .* m?s", printed)
    assert re.search(r"a wrong fix +tests_failed +0\.0 .* m?s", printed)
    assert leftovers(engine, tmp_path) == []


@pytest.mark.parametrize("label", [image.LABEL, "swe-pool.pool"], ids=["building", "playing"])
@pytest.mark.slow
def test_ctrl_c_leaves_nothing(engine, tmp_path, label):
    with demo(tmp_path, engine.host) as process, closing(engine.client()) as client:
        wait_until(lambda: client.api.containers(all=True, filters={"label": label}))
        # An impatient user presses it more than once.
        os.killpg(process.pid, signal.SIGINT)
        while (line := process.stdout.readline()) and "Interrupted" not in line:
            pass
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]
    assert "Interrupted" in line and process.returncode in (130, -signal.SIGINT)
    assert leftovers(engine, tmp_path) == []


def test_with_no_engine_the_demo_says_what_to_do(tmp_path):
    with demo(tmp_path, f"unix://{tmp_path}/absent") as process:
        printed = " ".join(process.communicate()[0].split())
    assert process.returncode == 1
    assert "no Docker engine answers" in printed and "Traceback" not in printed


@pytest.mark.slow
def test_an_unexpected_verdict_fails_the_demo(server, monkeypatch):
    """This run is on a base image, and on a pool that is not the demo's own."""
    mistaken = replace(episodes.AGENTS[1], expected=Outcome.RESOLVED)
    monkeypatch.setattr(episodes, "AGENTS", [mistaken])
    monkeypatch.setattr(run, "demo_image", lambda: image.demo_image(images.base()))
    printed = io.StringIO()
    assert not run.run_demo(server.url, Console(file=printed, width=200))
    assert f"from {images.base()}" in printed.getvalue()
    assert "expected resolved, got tests_failed" in printed.getvalue()
    assert "FAILED 2000" in printed.getvalue()


def test_a_named_pool_is_used_and_none_is_started(monkeypatch):
    monkeypatch.setenv("SWE_ENV_SERVER_URL", "http://127.0.0.1:1")
    with pool_url() as from_variable, pool_url("http://127.0.0.1:2") as from_argument:
        assert (from_variable, from_argument) == ("http://127.0.0.1:1", "http://127.0.0.1:2")


def test_a_pool_of_ones_own_removes_even_leases_that_were_left_open(plain_image, monkeypatch):
    monkeypatch.setenv("SWE_POOL_POOL_NAME", "test-standing-pool")
    with closing(docker.from_env()) as client:
        with own_pool(["--warm-per-image", "0"]) as url:
            grant = SyncPool(url).request("POST", "/allocate", {"image": plain_image})
            container = client.containers.get(grant["container_id"])
        assert container.labels["swe-pool.pool"] != "test-standing-pool"
        with pytest.raises(docker.errors.NotFound):
            container.reload()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["--lease-ttl", "never"], "lease.ttl"), (["--docker-host", "unix:///absent"], "(?i)engine")],
)
def test_a_pool_that_cannot_work_says_why(flags, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(PoolError, match=reason), own_pool(flags):
        pass
    assert list(Path(tmp_path).iterdir()) == []
