"""Passes the nftables messages on stdin into a container's network.

It is a program of its own, since a process with threads cannot join a user namespace. Its
arguments are descriptors of that namespace and of the network's.
"""

import _socket  # `socket` would double the time that this program takes.
import ctypes
import os
import sys

_NETLINK_NETFILTER = 12


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in sys.argv[1:]:
        if libc.setns(int(descriptor), 0):
            sys.exit(f"setns: {os.strerror(ctypes.get_errno())}")
    batch = sys.stdin.buffer.read()
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, _NETLINK_NETFILTER)
    kernel.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, len(batch))
    kernel.send(batch)
    # The batch is done when `send` returns, and a failure's answer comes before the last.
    answer = kernel.recv(1 << 16, _socket.MSG_DONTWAIT)
    if error := -int.from_bytes(answer[16:20], sys.byteorder, signed=True):
        sys.exit(os.strerror(error))


if __name__ == "__main__":
    main()
