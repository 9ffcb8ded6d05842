"""The policies, on a host of the tests' own making. No packet can leave its namespaces."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pool_client import Pool
from tests.network.lab import NAME_SERVER, NAMES, OTHER_PORT, PEER, PORT, reached

PUBLIC, PRIVATE, HOST = NAMES["site.test"], NAMES["inward.test"], "203.0.113.1"
GATEWAY, FORWARDER = "169.254.2.2", "169.254.2.3"
"""slirp4netns's own addresses, in the lease's network."""
HOST_SIDE = f"""
ip link set lo up
ip link add out type veth peer name in netns $0
ip address add {HOST}/24 dev out
ip link set out up
ip route add default via {PUBLIC}
"""
FAR_SIDE = f"""
ip link set lo up
ip address add {PUBLIC}/24 dev in
for address in {PRIVATE} {NAME_SERVER}; do ip address add $address dev lo; done
ip link set in up
"""
# Carries connections from a listener in our network to the server in its own.
RELAY = """
import socket, sys, threading
def carry(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    for pair in (ends, ends[::-1]):
        threading.Thread(target=carry, args=pair, daemon=True).start()
"""


@pytest.fixture(scope="module")
def server(account):
    with ExitStack() as stack:

        def start(*argv, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            process = stack.enter_context(
                subprocess.Popen(list(map(str, argv)), **pipes, **options)
            )
            stack.callback(process.kill)
            return process

        peer = ("unshare", "--net", sys.executable, "-c", PEER, "serve", PORT, OTHER_PORT)
        far, host = start(*peer), start(*peer)
        assert far.stdout.readline() and host.stdout.readline()
        on_far, on_host = (["nsenter", f"--target={each.pid}", "--net"] for each in (far, host))
        subprocess.run([*on_host, "sh", "-ec", HOST_SIDE, str(far.pid)], check=True)
        subprocess.run([*on_far, "sh", "-ec", FAR_SIDE], check=True)
        far.stdin.write(json.dumps([NAME_SERVER, NAMES]).encode() + b"\n")
        assert far.stdout.readline()
        (resolver := account.home / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        bind = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/resolv.conf; exec "$@"']
        flags = ("--host", "0.0.0.0", "--allow-from", "127.0.0.1", "--network-allow", "192.0.2.7")
        made = stack.enter_context(account.pool(*flags, prefix=[*on_host, *bind, resolver]))
        door = stack.enter_context(socket.create_server(("127.0.0.1", made.port)))
        relay = (*on_host, sys.executable, "-c", RELAY, door.fileno(), made.port)
        start(*relay, pass_fds=[door.fileno()])
        yield made


@pytest.fixture
async def pool(server):
    async with Pool(server.url, patience=0) as client:
        yield client


async def test_public_reaches_the_internet_and_nothing_near(pool, image):
    async with pool.lease(image, network="public") as box:
        near = (PRIVATE, "inward.test", HOST, GATEWAY, FORWARDER, "127.0.0.1", NAME_SERVER)
        assert await reached(box, PUBLIC, "site.test", *near) == [PUBLIC, "site.test"]
        await box.narrow([], network="none")
        assert await reached(box, PUBLIC, "site.test") == []


async def test_none_reaches_nothing(pool, image):
    async with pool.lease(image) as box:
        assert await reached(box, PUBLIC, PRIVATE, HOST) == []


async def test_an_allow_list_opens_just_its_entries_and_never_the_pool(server, pool, image):
    async with pool.lease(image, allow=[f"inward.test:{PORT}", HOST, GATEWAY]) as box:
        closed = ((PRIVATE, OTHER_PORT), PUBLIC, "site.test", (HOST, server.port), GATEWAY)
        assert await reached(box, "inward.test", HOST, *closed) == ["inward.test", HOST]
        await box.narrow([HOST])
        assert await reached(box, "inward.test", HOST) == [HOST]
