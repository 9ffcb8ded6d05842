"""A private engine with a small internet of its own. No packet can leave its namespaces."""

import json
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.engines import PrivateEngine
from tests.support.pools import PoolProcess

PEER = Path(__file__).with_name("peer.py").read_text()
PORT, OTHER_PORT = 8001, 8002

# All of these are servers in one more namespace, which the engine's host routes to.
PUBLIC = ("203.0.113.10", "2001:db8:9::10")
PRIVATE = ("10.9.0.10", "172.31.0.10", "192.168.9.10", "100.64.9.10", "169.254.9.10", "fd09::10")
NAME_SERVER, INDEX, MODEL = "10.9.0.53", "10.9.0.80", "10.9.0.81"
NAMES = {
    "site.test": PUBLIC[0],
    "inward.test": PRIVATE[0],
    "index.test": INDEX,
    "model.test": MODEL,
}
# The host's own: on the bridge, towards the internet, and on neither.
HOST = ("172.17.0.1", "2001:db8:1::1", "203.0.113.1", "2001:db8:9::1", "198.51.100.7")

_SETTINGS = {
    "bip": "172.17.0.1/16",
    "ipv6": True,
    "fixed-cidr-v6": "2001:db8:1::/64",  # Containers with addresses that are not private.
    "dns": [NAME_SERVER],
}
_HOST_SIDE = """
sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
ip link add out type veth peer name in netns {pid}
ip address add 203.0.113.1/24 dev out
ip address add 2001:db8:9::1/64 dev out nodad
ip address add 198.51.100.7 dev lo
ip link set out up
ip route add default via 203.0.113.10
ip route add default via 2001:db8:9::10
"""
_FAR_SIDE = """
ip link set lo up
ip address add 203.0.113.10/24 dev in
ip address add 2001:db8:9::10/64 dev in nodad
for address in {addresses}; do ip address add $address dev lo; done
ip link set in up
ip route add default via 203.0.113.1
ip route add default via 2001:db8:9::1
"""


class Lab:
    def __init__(self, engine, stack):
        self.engine = engine
        self._stack = stack

    def build(self):
        far = self._serve(["unshare", "--net"])
        self._serve(self.engine.prefix)
        self.engine.run("sh", "-ec", _HOST_SIDE.format(pid=far.pid))
        script = _FAR_SIDE.format(addresses=" ".join((*PRIVATE, NAME_SERVER, INDEX, MODEL)))
        subprocess.run(["nsenter", f"--target={far.pid}", "--net", "sh", "-ec", script], check=True)
        far.stdin.write(json.dumps([NAME_SERVER, NAMES]).encode() + b"\n")
        assert far.stdout.readline()

    def pool(self, *flags, env=None):
        """A server that is outside the engine's network, has no capability, and knows `NAMES`."""
        folder = self.engine.folder
        (folder / "hosts").write_text("".join(f"{at} {name}\n" for name, at in NAMES.items()))
        (folder / "nsswitch.conf").write_text("hosts: files\n")
        bind = 'for f in hosts nsswitch.conf; do mount --bind "$0/$f" "/etc/$f"; done; exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-ec", bind, folder]
        prefix += ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
        return PoolProcess(*flags, env=env, engine=self.engine, prefix=prefix)

    def _serve(self, prefix):
        argv = [*prefix, sys.executable, "-c", PEER, "serve", str(PORT), str(OTHER_PORT)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = self._stack.enter_context(subprocess.Popen(argv, **pipes))
        assert process.stdout.readline()
        return process


@contextmanager
def lab(*images, **options):
    with ExitStack() as stack:
        made = Lab(
            stack.enter_context(PrivateEngine(*images, settings=_SETTINGS, **options)), stack
        )
        made.build()
        yield made


def dial(*targets):
    """A command that prints the targets that answer. A target is a host, or a host and a port."""
    return shlex.join(["python3", "-c", PEER, "dial", json.dumps(targets), str(PORT)])


async def reached(box, *targets):
    result = await box.exec(dial(*targets))
    assert result.returncode == 0, result.output
    return as_targets(result.output)


def as_targets(output):
    return [each if isinstance(each, str) else tuple(each) for each in json.loads(output)]
