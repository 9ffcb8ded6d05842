"""The shipped NetworkPolicies on two nodes, under kube-router and the pool's default settings."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from pool_client import SyncPool
from tests.batch import kit
from tests.kubernetes import cluster
from tests.kubernetes.cluster import KubernetesPool

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("kube-router"), reason="needs kube-router on PATH"),
]
# Both are of one host that the test makes. The cluster has no route to anything else.
INTERNET, PRIVATE = "203.0.113.7", "192.168.77.7"
HOST = f"""
ip link add far type veth peer name near netns $PPID
ip address add {INTERNET}/24 dev far && ip address add {PRIVATE}/32 dev far && ip link set far up
ip route add default via 203.0.113.1
exec {sys.executable} -c 'import socket, sys
listener = socket.create_server(("", 80), backlog=512); print(flush=True); sys.stdin.read()'
"""
LISTEN = """python3 -c 'import os, socket, time
listener = socket.create_server(("", 80), backlog=512)
if not os.fork(): os.setsid(); os.closerange(0, 3); time.sleep(900)'
grep "$HOSTNAME" /etc/hosts | cut -f1"""


@contextmanager
def plugin(node, *prefix):
    """Only its firewall runs. It ends with its input, and takes its rules with it."""
    flags = ["--run-router=false", "--run-service-proxy=false", f"--hostname-override={node}"]
    flags += [f"--kubeconfig={cluster.FOLDER}/admin.yaml"]
    # It leaves Services' addresses to a proxy, and here the API's is an address of the node itself.
    flags += ["--service-cluster-ip-range=10.97.0.0/24"]
    script = """sysctl -qw net.bridge.bridge-nf-call-iptables=1
        kube-router "$@" & read -r; kill $!; wait; iptables --flush; iptables --delete-chain"""
    with subprocess.Popen([*prefix, "bash", "-c", script, "-", *flags], stdin=subprocess.PIPE):
        yield


@contextmanager
def outside_host():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--net", "bash", "-ec", HOST], **pipes) as host:
        assert host.stdout.readline()
        near = "address add 203.0.113.1/24 dev near\nlink set near up\n"
        near += f"route add {PRIVATE} via {INTERNET}\n"
        subprocess.run(["ip", "-batch", "-"], input=near.encode(), check=True)
        yield


@pytest.fixture(scope="module")
def pools(image):
    """A pool for each node, by its name."""
    with ExitStack() as stack:
        stack.enter_context(cluster.second_node(image))
        stack.enter_context(outside_host())
        stack.enter_context(plugin("localhost"))
        stack.enter_context(plugin("second", cluster.SCRIPT, "second", "exec"))
        found = {}
        for node in ("localhost", "second"):
            flags = ["--kube-network-probe", f"--kube-node-selector=kubernetes.io/hostname={node}"]
            found[node] = SyncPool(stack.enter_context(KubernetesPool(*flags)).url, patience=0)
        yield found


@pytest.fixture(scope="module")
def places(pools, image):
    """Everything that listens, by name."""
    with ExitStack() as stack:
        found = {"internet": f"{INTERNET}/80", "private": f"{PRIVATE}/80", "api": "10.96.0.1/443"}
        found |= {"node localhost": "10.87.0.1/10250", "node second": "10.87.1.2/10250"}
        for node, pool in pools.items():
            box = stack.enter_context(pool.lease(image, network="bridge"))
            found[f"lease on {node}"] = f"{box.exec(LISTEN).output.strip()}/80"
        yield found


def dial(place):
    return f"timeout 5 bash -c ': <>/dev/tcp/{place}' 2>/dev/null"


@pytest.mark.parametrize("node", ["localhost", "second"])
@pytest.mark.parametrize(
    ("network", "reached"),
    [
        (None, set()),
        ("public", {"internet"}),
        ("bridge", {"internet", "private", "api", "node localhost", "node second"}),
    ],
)
def test_a_lease_reaches_what_its_network_promises(pools, places, image, node, network, reached):
    dials = "".join(f"{dial(place)} && echo {name} &\n" for name, place in places.items())
    with pools[node].lease(image, network=network) as box:
        assert set(box.exec(f"{dials}wait").output.splitlines()) == reached


def test_the_leases_that_nobody_reached_do_listen(places):
    """A node may always dial its own pods."""
    assert subprocess.run(dial(places["lease on localhost"]), shell=True).returncode == 0


def test_a_rollout_has_no_network_and_its_evaluation_the_internet_alone(pools, places, image):
    script = f"{dial(places['internet'])} && ! {dial(places['private'])} && grep -q sub calc.py"
    with pools["second"].lease(image) as box:
        assert box.exec(dial(places["internet"])).returncode != 0
        box.exec("git apply", stdin=kit.FIX)
        assert box.submit(script).resolved
