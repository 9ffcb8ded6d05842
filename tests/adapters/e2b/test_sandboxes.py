"""A sandbox's life, limits and network."""

import subprocess
import sys
import time

import e2b
import httpx
import pytest
from e2b import Sandbox, SandboxQuery, Template

from pool_client import SyncPool
from tests.adapters.support import dial, point_e2b_at, two_web_servers
from tests.support.images import derive
from tests.support.waiting import wait_until

WITH_A_FUTURE = """
RUN git commit --allow-empty -m 'The fix' && git tag later && git reset --hard HEAD~
"""


def succeeds(sandbox, command):
    return sandbox.commands.run(f"{command}; echo $?").stdout == "0\n"


def test_a_built_template_gives_its_image_and_limits_and_hides_later_history():
    assert not Template.exists("with-a-future")
    template = Template().from_image(derive("e2b-future", WITH_A_FUTURE))
    Template.build(template, "with-a-future", cpu_count=1, memory_mb=256)
    assert Template.exists("with-a-future:default")
    with Sandbox.create("with-a-future") as sandbox:
        info = sandbox.get_info()
        assert (info.template_id, info.cpu_count, info.memory_mb) == ("with-a-future", 1, 256)
        log = sandbox.commands.run("git log --all --reflog --oneline").stdout
        assert "Initial commit" in log and "The fix" not in log
        assert not succeeds(sandbox, "python3 -c 'b\"x\" * (400 << 20)'")


def test_an_image_that_cannot_be_had_is_named():
    missing = "localhost/swe-pool-built:missing"  # The pool asks no registry for such a name.
    with pytest.raises(e2b.SandboxException, match=f"a template is an image.*{missing}"):
        Sandbox.create(missing)
    with pytest.raises(e2b.BuildException, match=missing):
        Template.build(Template().from_image(missing), "missing")


async def test_sandboxes_are_listed_by_metadata_and_other_leases_are_not(box, plain_image):
    with (
        Sandbox.create(metadata={"image": plain_image, "job": "a b&c"}) as first,
        Sandbox.create(plain_image, metadata={"job": "other"}) as second,
    ):
        [found] = Sandbox.list(SandboxQuery(metadata={"job": "a b&c"})).next_items()
        assert (found.sandbox_id, found.metadata["image"]) == (first.sandbox_id, plain_image)
        pages, seen = Sandbox.list(limit=1), []
        while pages.has_next:
            seen += [each.sandbox_id for each in pages.next_items()]
        assert seen[:2] == [second.sandbox_id, first.sandbox_id] and box.lease_id not in seen
    assert not first.kill() and not first.is_running()
    with pytest.raises(e2b.SandboxNotFoundException):
        first.get_info()


def test_a_timeout_is_a_lifetime_that_holds_across_a_restart(start_pool, plain_image, monkeypatch):
    server = start_pool("--lease-ttl", 1, env={"SWE_POOL_TOKEN": "abc123"})
    point_e2b_at(monkeypatch, server.url, "e2b_abc123")
    sandbox = Sandbox.create(plain_image, timeout=100)
    sandbox.commands.run("setsid sleep 500 </dev/null >/dev/null 2>&1 &")
    sandbox.set_timeout(600)
    end = sandbox.get_info().end_at
    server.restart()
    time.sleep(2)
    assert succeeds(sandbox, "pgrep -x sleep >/dev/null")
    assert Sandbox.connect(sandbox.sandbox_id, timeout=5).get_info().end_at == end
    running = sandbox.commands.run("sleep 100", background=True, timeout=0)
    sandbox.set_timeout(1)
    with pytest.raises(e2b.TimeoutException, match="end of life"):
        running.wait()
    wait_until(lambda: not server.containers())


@pytest.mark.parametrize(("options", "timeout"), [("", 2), ("/ttl=5", 86400)])
def test_a_killed_framework_leaves_no_container(
    options, timeout, start_pool, plain_image, monkeypatch
):
    server = start_pool()
    point_e2b_at(monkeypatch, server.url, options=options)
    program = f"""
import os, e2b
sandbox = e2b.Sandbox.create({plain_image!r})
running = sandbox.commands.run("sleep 500", background=True, timeout=0)
sandbox.set_timeout({timeout})
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    wait_until(lambda: not server.containers())


def test_a_create_that_the_sdk_gives_up_on_leaves_the_queue(start_pool, plain_image, monkeypatch):
    server = start_pool("--max-containers-per-node", 1)
    point_e2b_at(monkeypatch, server.url, options="/network=none")
    pool = SyncPool(server.url)
    with pool.lease(plain_image):
        with pytest.raises(httpx.TimeoutException):
            Sandbox.create(plain_image, request_timeout=2)
        wait_until(lambda: not pool.status().waiting)
    wait_until(lambda: not server.containers())
    assert pool.status().total_leases == 0


def test_the_network_is_no_wider_than_asked_for(server, plain_image, monkeypatch):
    with two_web_servers(server, plain_image) as (_, address):

        def reached(sandbox):
            return [port for port in (8001, 8002) if succeeds(sandbox, dial(address, port))]

        with Sandbox.create(plain_image, allow_internet_access=False) as sandbox:
            assert sandbox.commands.run("ls /sys/class/net").stdout == "lo\n"
            with pytest.raises(e2b.SandboxException, match="narrowed"):
                sandbox.update_network({"allow_internet_access": True})
        with Sandbox.create(plain_image, network={"allow_out": ["0.0.0.0/0"]}) as sandbox:
            assert reached(sandbox) == []
            with pytest.raises(e2b.SandboxException, match=f"add /allow={address}"):
                sandbox.update_network({"allow_out": [address], "deny_out": ["0.0.0.0/0"]})

        point_e2b_at(monkeypatch, server.url, options=f"/network=none/allow={address}%2F32:8001")
        with Sandbox.create(plain_image, network={"allow_out": [address]}) as sandbox:
            assert reached(sandbox) == [8001]
            sandbox.update_network({"allow_internet_access": False})
            assert reached(sandbox) == []
            sandbox.update_network({"allow_out": [address], "deny_out": ["0.0.0.0/0"]})
            assert reached(sandbox) == [8001]
