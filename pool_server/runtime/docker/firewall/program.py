"""The helper container's program. It passes nftables messages into a container's network.

It sees the engine's processes, and runs nothing of any other container. Requests and answers are
lines of JSON. Its image holds only what is imported here, which must be the standard library.
"""

import ctypes
import errno
import fcntl
import json
import os
import select
import socket
import sys
import time
from typing import Any

LIFETIME = 600
"""Seconds. It then ends between two requests, so that the next one sees new name servers."""
_CLONE_NEWNET, _NETLINK_NETFILTER, _NS_GET_USERNS = 0x40000000, 12, 0xB701


def addresses_seen_by(process: object) -> list[str]:
    """The addresses of the machine or container in which a process runs."""
    found, last = [], ""
    for words in _table(f"/proc/{process}/net/fib_trie"):
        if words[0] == "|--":
            last = words[1]
        elif words[-1] == "LOCAL":
            found.append(last + words[0])
    for words in _table(f"/proc/{process}/net/if_inet6"):
        found.append(socket.inet_ntop(socket.AF_INET6, bytes.fromhex(words[0])))
    return found


def _table(path: str) -> list[list[str]]:
    try:
        with open(path, errors="replace") as lines:  # noqa: PTH123 - keeps the image small
            return [words for line in lines if (words := line.split())]
    except FileNotFoundError:
        return []


def _survey() -> dict[str, list[str]]:
    # The parent is in the engine's network. With a rootless engine, only process 1 is the host's.
    host = addresses_seen_by(os.getppid()) + addresses_seen_by(1)
    # Not from a lease's own file, which its first process could have changed by now.
    servers = [words[1] for words in _table("/etc/resolv.conf") if words[:-1] == ["nameserver"]]
    return {"host": host, "name_servers": [server.partition("%")[0] for server in servers]}


def _enter(pid: int, loopback_is_up: bool) -> None:
    """Join a container's network, and not one that its first process has made and moved to."""
    try:
        network, processes = (os.open(f"/proc/{pid}/ns/{n}", os.O_RDONLY) for n in ("net", "pid"))
    except FileNotFoundError:
        raise OSError(errno.ESRCH, "it has ended") from None
    if ctypes.CDLL(None, use_errno=True).setns(network, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")
    # A namespace that it made has either its loopback down, or an owner below the container's.
    down = loopback_is_up and "127.0.0.1/32" not in addresses_seen_by("self")
    if down or _owner(network) not in _owners(processes):
        raise OSError(errno.ESRCH, "it has left")


def _owner(namespace: int) -> int:
    return os.fstat(fcntl.ioctl(namespace, _NS_GET_USERNS)).st_ino


def _owners(namespace: int) -> list[int]:
    """The user namespace that owns it, and those above."""
    try:
        return [_owner(namespace), *_owners(fcntl.ioctl(namespace, _NS_GET_USERNS))]
    except PermissionError:
        return []


def _send(pid: int, batch: str, first: bool, loopback_is_up: bool) -> None:
    _enter(pid, loopback_is_up)
    # Should the process id have passed to another, this spares the host and other containers.
    if first and len(_table("/proc/self/net/route")) > 1:
        raise OSError(errno.ESRCH, "it already has a network")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as kernel:
        kernel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(batch))
        kernel.send(bytes.fromhex(batch))
        # The batch is done when `send` returns, and a failure's answer comes before the last.
        answer = kernel.recv(1 << 16, socket.MSG_DONTWAIT)
    if error := -int.from_bytes(answer[16:20], sys.byteorder, signed=True):
        raise OSError(error, "nftables")


def _send_from_a_child(request: dict[str, Any]) -> dict[str, object]:
    """A child, because no process may stay in a container's network."""
    if (child := os.fork()) == 0:
        status = 255
        try:
            _send(**request)
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {"error": os.strerror(status) if status else "", "gone": status == errno.ESRCH}


def main() -> None:
    end = time.monotonic() + LIFETIME
    while (left := end - time.monotonic()) > 0 and select.select([sys.stdin], [], [], left)[0]:
        if not (line := sys.stdin.readline()):
            return  # The server has gone.
        request = json.loads(line)
        print(json.dumps(_send_from_a_child(request) if request else _survey()), flush=True)


if __name__ == "__main__":
    main()
