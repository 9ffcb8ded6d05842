"""What a lease can see, what outlives the server, and snapshots."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from pool_client import BadRequest, ContainerLost, SyncPool
from pool_server.runtime.rootless.container import Container
from tests.conformance.shell import muted_signals, sh
from tests.support.waiting import wait_until


def container_of(server, box):
    (folder,) = (each for each in server.folders() if each.name == box.container_id)
    return Container.load(folder)


def test_the_server_is_an_ordinary_user_who_cannot_reach_docker(account, server):
    assert Path(f"/proc/{server.pid}").stat().st_uid != 0
    assert subprocess.run([*account.prefix, "test", "-w", "/var/run/docker.sock"]).returncode == 1


def test_a_lease_sees_nothing_of_the_host_or_of_another_lease(account, server, pool, image):
    (account.home / "secret").write_text("of the user")
    with pool.lease(image) as box, pool.lease(image) as other:
        sh(other, "echo mine >/tmp/mark; echo mine >/dev/shm/mark; sleep 777 &")
        assert sh(box, "id -u") == "0\n"
        for path in (account.home, server.state_dir, "/tmp/mark", "/dev/shm/mark"):
            assert box.exec(f"ls -d {path} /proc/*/root/{path} 2>/dev/null").output == ""
        listed = sh(box, "ps -e -o args")
        assert "sleep 777" not in listed and "pool_server" not in listed
        assert "SWE_POOL_STATE_DIR" not in sh(box, "env; cat /proc/1/environ")
        held = sh(box, "find /proc/[0-9]*/fd -type l -printf '%l\\n' 2>/dev/null; :").split("\n")
        assert not [each for each in held if str(account.home) in each]
        assert sh(box, "tail -n +3 /proc/net/dev | cut -d: -f1").split() == ["lo"]


@pytest.mark.parametrize(
    "command",
    [
        "unshare --mount true",
        "unshare --user true",
        "echo 1 >/proc/sys/net/ipv4/ip_forward",
        "find /sys/fs/cgroup -name memory.max -o -name memory.limit_in_bytes"
        " | xargs sh -c 'echo 1g >$0'",
        "touch /dev/.swe-pool/file",
        "touch /dev/nul",
    ],
)
def test_root_inside_has_no_power_over_its_confines(pool, image, command):
    with pool.lease(image) as box:
        assert box.exec(command).returncode not in (0, 127)


def test_a_command_starts_with_no_signal_ignored_and_under_the_filter(pool, image):
    with pool.lease(image) as box:
        assert not muted_signals(box)
        status = sh(box, "grep -E 'Seccomp:|NoNewPrivs' /proc/self/status").split()
    assert status[1::2] == ["1", "2"]


def test_a_lease_outlives_kill_9_of_the_server(account, image):
    with account.pool() as server:
        pool = SyncPool(server.url)
        with pool.lease(image, allow=["192.0.2.7"]) as box:
            job = sh(box, "echo kept >/tmp/file; sleep 778 >/dev/null 2>&1 & echo $!")
            server.restart()
            assert sh(box, f"cat /tmp/file; kill -0 {job}") == "kept\n"
            box.narrow([])
            container = container_of(server, box)
        wait_until(lambda: not server.containers(), what="the container to go")
    assert len(container.processes) == 3 and all(each.has_ended() for each in container.processes)
    assert not any(Path(each).exists() for each in container.record.groups.values())
    assert not list(account.store.glob("*/trash/*"))


@pytest.mark.parametrize("role", ["first", "keeper", "uplink"])
def test_a_container_that_loses_a_process_from_outside_is_lost_whole(server, pool, image, role):
    with pool.lease(image, allow=["192.0.2.7"]) as box:
        sh(box, "sleep 779 &")
        container = container_of(server, box)
        os.kill(getattr(container, role).pid, signal.SIGKILL)
        assert container.first.has_ended(30)
        with pytest.raises(ContainerLost, match="outside"):
            box.exec("true")


def test_a_fork_has_the_changes_of_every_ancestor_and_then_its_own(pool, image):
    changes = """
        rm calc.py; rm -r /var/log; mkdir /var/log; echo new >/var/log/only
        mkdir -m 0 closed; install -o 1234 -m 4750 /dev/null owned; ln owned linked
        rm /etc/hosts; ln -s /nowhere /etc/hosts; sleep 780 &
    """
    look = "test ! -e calc.py; ls /var/log; stat -c '%n %u %a' closed owned; cat second"
    with pool.lease(image) as parent:
        sh(parent, changes)
        with parent.fork(1) as (child,):
            sh(child, "echo second >second")
            with child.fork(2) as (one, other):
                sh(one, "echo changed >second")
                assert sh(other, f"set -e; {look}") == "only\nclosed 0 0\nowned 1234 4750\nsecond\n"
                assert other.container_id in sh(other, "cat /etc/hosts")
        assert parent.exec("test -e second").returncode == 1
        assert "T" not in sh(parent, "ps -e -o state=")


def test_a_fork_is_of_one_moment_though_a_job_keeps_writing(pool, image):
    job = "cd /tmp; for ((n = 0; ; n++)); do for f in a z; do echo $n >new; mv new $f; done; done"
    with pool.lease(image) as parent:
        sh(parent, f"mkdir /tmp/m; touch /tmp/m/{{1..2000}}; ({job}) >/dev/null 2>&1 &")
        sh(parent, "until [ -e /tmp/z ]; do sleep 0.01; done")
        with parent.fork(1) as (child,):
            first, last = map(int, sh(child, "cat /tmp/a /tmp/z").split())
        assert first - last in (0, 1)
        wait_until(lambda: int(sh(parent, "cat /tmp/z")) > first, what="the job to go on")


def test_a_fork_logs_in_anew_only_if_a_profile_has_changed(pool, image):
    with pool.lease(image) as parent:
        sh(parent, "echo 'export DRAWN=$RANDOM$RANDOM' >>~/.profile")
        with parent.fork(1) as (child,):
            assert sh(child, "echo $DRAWN").strip()
        drawn = sh(parent, "echo $DRAWN")
        with parent.fork(1) as (child,):
            assert sh(child, "echo $DRAWN") == drawn


def test_an_idle_lease_lets_its_channel_go_and_keeps_its_jobs(account, image):
    at_once = {f"pool_server.pool.pool.{name}": 0 for name in ("_KEPT_AWAKE", "_REST_AFTER")}
    with account.pool(constants=at_once) as server, SyncPool(server.url).lease(image) as box:
        job = sh(box, "while sleep 0.2; do echo chatter; done & echo $!").split()[0]
        door = container_of(server, box).door
        held = Path(f"/proc/{server.pid}/fd")
        wait_until(lambda: not any(str(door) in os.path.realpath(each) for each in held.iterdir()))
        assert sh(box, f"sleep 0.5; kill -0 {job} && echo alive") == "alive\n"


def test_setup_runs_once(pool, image):
    marks = set()
    for _ in range(2):
        with pool.lease(image, setup="echo $RANDOM$RANDOM >/mark") as box:
            marks.add(sh(box, "cat /mark"))
    assert len(marks) == 1


def test_a_second_user_is_a_real_one(pool, image):
    with pool.lease(image) as box:
        assert sh(box, "id -un; echo ~", user="nobody") == "nobody\n/nonexistent\n"
        assert box.exec("touch /etc/file", user="nobody").returncode == 1
        assert box.exec("ls /dev/.swe-pool", user="nobody").returncode == 2
        with pytest.raises(BadRequest, match="no user 'absent'"):
            box.exec("true", user="absent")


def test_a_network_of_dockers_is_refused(pool, image):
    with pytest.raises(BadRequest, match="has `none` and `public`"):
        pool.request("POST", "/allocate", {"image": image, "network": "bridge"})
