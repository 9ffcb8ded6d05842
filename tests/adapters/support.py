"""What several frameworks' tests need: a page's examples, and a server for containers to call."""

import re
from contextlib import contextmanager

from pool_client import SyncPool
from tests.support.paths import ROOT
from tests.support.waiting import wait_until


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@contextmanager
def neighbour(server, image, command, *ports):
    """Runs `command` on the bridge. Gives its box and its address, once it listens."""
    with SyncPool(server.url).lease(image, network="bridge") as box:
        box.exec(f"({command}) >/tmp/log 2>&1 &")
        probe = " && ".join(f": </dev/tcp/127.0.0.1/{port}" for port in ports)
        wait_until(lambda: box.exec(probe).returncode == 0, what="the neighbour to listen")
        yield box, box.exec("hostname -I").output.split()[0]


def two_web_servers(server, image):
    """On the ports 8001 and 8002."""
    command = "python3 -m http.server 8001 & python3 -m http.server 8002"
    return neighbour(server, image, command, 8001, 8002)


def dial(address, port):
    """A command that succeeds if the port can be reached."""
    return f"timeout 3 bash -c ': </dev/tcp/{address}/{port}'"


def point_e2b_at(monkeypatch, url, key="unused", options=""):
    """Always both URLs, so that the SDK never calls its maker's service."""
    monkeypatch.setenv("E2B_API_URL", f"{url}/e2b{options}")
    monkeypatch.setenv("E2B_SANDBOX_URL", f"{url}/e2b")
    monkeypatch.setenv("E2B_API_KEY", key)
