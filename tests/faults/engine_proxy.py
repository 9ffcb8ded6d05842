"""A socket in front of a private engine that holds back one create."""

import re
import selectors
import socket
import socketserver
import threading
from contextlib import suppress


class LateCreate:
    """The first lease's create reaches the engine only on `deliver()`, and its caller is not told.

    With `hang_up` the caller fails at once, as it would at the end of its time limit.
    """

    def __init__(self, engine, hang_up):
        self._upstream = engine.host.removeprefix("unix://")
        self._hang_up = hang_up
        self._held = b""
        path = str(engine.folder / "late.sock")
        self.host = f"unix://{path}"
        self._server = _Server(path, lambda client, *_: self._serve(client))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def deliver(self):
        """Returns the engine's status line."""
        with self._connect() as engine:
            engine.sendall(self._held)
            return engine.recv(4096).partition(b"\r\n")[0]

    def _connect(self):
        engine = socket.socket(socket.AF_UNIX)
        engine.connect(self._upstream)
        return engine

    def _serve(self, client):
        with suppress(OSError), self._connect() as engine, selectors.DefaultSelector() as selector:
            selector.register(client, selectors.EVENT_READ, engine)
            selector.register(engine, selectors.EVENT_READ, client)
            while True:
                for key, _ in selector.select():
                    if not (data := key.fileobj.recv(1 << 16)):
                        return
                    if not self._held and re.search(
                        rb"/create\?name=swe-pool-[0-9a-f]{16} ", data[:99]
                    ):
                        self._hold(client, data)
                        return
                    key.data.sendall(data)

    def _hold(self, client, request):
        while not request.endswith(b"}"):
            request += client.recv(1 << 16)
        self._held = request
        if not self._hang_up:
            client.recv(1)


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128
