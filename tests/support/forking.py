"""Starts a Python program by forking a process that has already done the server's imports.

They are nearly all that a start costs, and the suite has hundreds of starts. The program still gets
a process of its own, with its own arguments, variables, folder and streams.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support.paths import ROOT

# None of these may read a setting or start a thread as it is imported.
PRELOADED = ("pool_server.server", "pool_server.startup", "pool_client", "typer", "rich.progress")
_MAX_REQUEST = 1 << 20
_asking = threading.Lock()


class Forked:
    """`python -c CODE ARGUMENTS`, with the part of `Popen` that the tests use."""

    def __init__(self, code, *arguments, env, stdout, stderr, cwd=None):
        self.args = ["-c", *map(str, arguments)]
        self.returncode = None
        request = {"code": code, "argv": self.args, "env": env, "cwd": cwd or Path.cwd()}
        its_stdin, our_stdin = os.pipe()
        self.stdin = os.fdopen(our_stdin, "wb")
        self._news, its_news = socket.socketpair(type=socket.SOCK_SEQPACKET)
        descriptors = [its_stdin, stdout.fileno(), stderr.fileno(), its_news.fileno()]
        with _asking, its_news:
            socket.send_fds(_parent(), [json.dumps(request, default=str).encode()], descriptors)
        os.close(its_stdin)
        pid = self._news.recv(32)
        assert pid, "the process that forks programs has failed: see its traceback"
        self.pid = int(pid)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._news, select.POLLIN)
            if not watch.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            # Left unread, so that every thread that waits finds it.
            self.returncode = int(self._news.recv(32, socket.MSG_PEEK))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()


@cache
def _parent():
    """A socket to the process that forks. That process ends when the socket closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_on_request():
    """Returns only in a new process, with the request that it is to carry out."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, _MAX_REQUEST, 4)
        if not request:
            os._exit(0)
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)

    requests.close()
    *streams, news = descriptors
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Only a parent learns an exit status, so each program has one that passes it on.
    if pid := os.fork():
        with suppress(OSError):
            os.write(news, b"%d" % pid)
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(news)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return json.loads(request)


def main():
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # A collection would write to every object, and so copy every page.
    request = _fork_on_request()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    exec(request["code"], {"__name__": "__main__"})


if __name__ == "__main__":
    main()
