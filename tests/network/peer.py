"""Both ends of the network tests: `serve PORT...` and `dial TARGETS PORT`."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def echo(connection):
    with connection, suppress(OSError):
        while data := connection.recv(100):
            connection.sendall(data)


def accept(listener):
    while True:
        in_background(echo, listener.accept()[0])


def answer_lookups(server, names):
    while True:
        query, asker = server.recvfrom(512)
        end = query.index(0, 12)
        labels, at = [], 12
        while at < end:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        address = names.get(".".join(labels)) if query[end + 1 : end + 3] == b"\0\1" else None
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) if address else b""
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([bool(address)]) + bytes(4)
        server.sendto(head + query[12 : end + 5] + record, asker)


def serve(*ports):
    """Echoes until its input ends. A line of input makes it a name server too."""
    for port in ports:
        both = {"family": socket.AF_INET6, "dualstack_ipv6": True}
        in_background(accept, socket.create_server(("::", int(port)), **both))
    print("ready", flush=True)
    for line in sys.stdin:
        address, names = json.loads(line)
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind((address, 53))
        in_background(answer_lookups, server, names)
        print("ready", flush=True)


def answers(host, port):
    # Also tied to the interface, which gets a packet past any rule that is only about routes.
    for device in (b"", b"eth0"):
        with suppress(OSError):
            family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            with socket.socket(family, kind) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
                connection.settimeout(1.5)
                connection.connect(address)
                return True
    return False


def dial(targets, port):
    targets = json.loads(targets)
    pairs = [(each, port) if isinstance(each, str) else each for each in targets]
    with ThreadPoolExecutor(len(pairs)) as threads:
        results = list(threads.map(answers, *zip(*pairs, strict=True)))
    print(json.dumps([each for each, result in zip(targets, results, strict=True) if result]))


if __name__ == "__main__":
    {"serve": serve, "dial": dial}[sys.argv[1]](*sys.argv[2:])
