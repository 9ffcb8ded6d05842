"""The unit, installed as the manual says, under systemd as the first process of a container.

The checkout and this Python's packages stand in for /opt/swe-pool. The engine is a private one.
"""

import sys
import sysconfig

import pytest

from pool_client import SyncPool
from tests.batch import kit
from tests.deploy.test_deploy import run
from tests.support import recipes
from tests.support.building import FINGERPRINT_LABEL, NAMESPACE, Image, ensure
from tests.support.engines import PrivateEngine
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(900)
PACKAGES = "systemd,python3,libstdc++6,passwd,git,patch"
# With new mounts, it sees its own cgroup as the root, and may write there.
BOOT = "umount --recursive /sys/fs/cgroup && exec /lib/systemd/systemd"
INSTALL = """
install -D /dev/stdin /opt/swe-pool/bin/swe-pool <<'END'
#!/usr/bin/env -S PYTHONPATH=/code:/packages python3
from pool_cli.main import main; main()
END
groupadd --system docker && chgrp docker /engine.sock && ln -s /engine.sock /run/docker.sock
cd /code
useradd --system --home-dir /var/lib/swe-pool swe-pool
usermod --append --groups docker swe-pool
install -m 600 deploy/systemd/swe-pool.env /etc/swe-pool.env
install -m 644 deploy/systemd/swe-pool.service /etc/systemd/system/
systemctl enable --now swe-pool
"""


def systemd_image():
    def make(image, scratch):
        rootfs = scratch / "rootfs.tar"
        run(
            "mmdebstrap",
            "--variant=essential",
            f"--include={PACKAGES}",
            recipes.DEBIAN_SUITE,
            rootfs,
        )
        label = f"LABEL {FINGERPRINT_LABEL}={image.fingerprint}"
        run("docker", "import", "--change", label, rootfs, image.tag)

    return ensure(Image(f"{NAMESPACE}/systemd:latest", None, [PACKAGES], make))


class Machine:
    def __init__(self, container):
        self.container = container
        address = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        self.url = (
            f"http://{run('docker', 'inspect', '--format', address, container).strip()}:18090"
        )

    def shell(self, script):
        return run("docker", "exec", self.container, "bash", "-ec", script).strip()

    def unit(self, key):
        return self.shell(f"systemctl show --value --property {key} swe-pool")

    def serve(self):
        self.shell(
            "sed -i 's/^SWE_POOL_TOKEN=$/&a-token/' /etc/swe-pool.env; systemctl start swe-pool"
        )
        return SyncPool(self.url, "a-token")


@pytest.fixture(scope="module")
def machine(root, slim_image):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the image has Python 3.11, and runs this Python's packages")
    with PrivateEngine(slim_image) as engine:
        mounts = {
            ROOT: "/code:ro",
            sysconfig.get_path("purelib"): "/packages:ro",
            engine.host.removeprefix("unix://"): "/engine.sock",
        }
        container = run(
            *("docker", "run", "--detach", "--env=container=docker", "--tmpfs=/run"),
            # To give a service mounts of its own. The machine's kernel settings stay read-only.
            *("--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined", "--cgroupns=private"),
            *(f"--volume={source}:{target}" for source, target in mounts.items()),
            *(systemd_image(), "sh", "-c", BOOT),
        ).strip()
        try:
            found = Machine(container)
            wait_until(
                lambda: found.shell("systemctl is-system-running || :") in ("running", "degraded"),
                120,
            )
            found.shell(INSTALL)
            yield found
            print(found.shell("journalctl --unit swe-pool --no-pager --lines 60"))
        finally:
            run("docker", "rm", "--force", container)


def test_with_no_token_it_says_why_and_is_not_started_again(machine):
    wait_until(lambda: machine.unit("ActiveState") == "failed", 120)
    assert (machine.unit("ExecMainStatus"), machine.unit("NRestarts")) == ("2", "0")
    assert "SWE_POOL_TOKEN" in machine.shell("journalctl --unit swe-pool")


def test_its_sandbox_holds(machine):
    assert machine.serve().status().nodes
    pid = machine.unit("MainPID")
    status = machine.shell(f"cat /proc/{pid}/status").split()
    assert status[status.index("NoNewPrivs:") + 1] == "1"
    assert int(status[status.index("CapBnd:") + 1], 16) == 0
    assert machine.shell(f"findmnt --task {pid} --noheadings --output OPTIONS /").startswith("ro,")
    assert machine.shell("stat --format '%U %a' /var/lib/swe-pool") == "swe-pool 700"


def test_a_lease_outlives_a_restart_and_a_kill_and_is_graded(machine, slim_image):
    with machine.serve().lease(slim_image, setup="echo 1 >/installed") as box:
        box.exec("git apply", stdin=kit.FIX)
        machine.shell("systemctl restart swe-pool")
        assert box.exec("cat /installed").output == "1\n"
        machine.shell("systemctl kill --signal KILL swe-pool")
        wait_until(lambda: machine.unit("NRestarts") == "1")
        lists = {"FAIL_TO_PASS": [kit.TEST_SUB], "log_parser": "parse_log_pytest"}
        assert box.submit(kit.script(), **lists).resolved


def test_a_wrecked_containers_work_is_read_inside_the_sandbox(machine, slim_image):
    """That takes the server's own git and temporary folder."""
    with machine.serve().lease(slim_image) as box:
        box.exec("git apply; rm /usr/bin/bash; kill -9 -1", stdin=kit.FIX)
        assert box.submit("grep sub calc.py", confirm=False).resolved


def test_it_stops_cleanly(machine):
    assert machine.serve().status().nodes
    machine.shell("systemctl stop swe-pool")
    assert (machine.unit("Result"), machine.unit("ExecMainStatus")) == ("success", "0")
