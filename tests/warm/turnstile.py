"""Stands before a registry: `turnstile.py PORT REGISTRY_PORT FOLDER`.

It lists each request for a manifest by tag in FOLDER/asked. Such requests wait while FOLDER/hold
exists, and get a 429 while FOLDER/throttle does.
"""

import http.client
import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

THROTTLED = json.dumps({"errors": [{"code": "TOOMANYREQUESTS", "message": "slow down"}]}).encode()


class Turnstile(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1).startswith(b"\x16"):  # containerd tries TLS until it is told no.
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def do_GET(self):
        folder = Path(sys.argv[3])
        if self.path.endswith("/manifests/latest"):
            with (folder / "asked").open("a") as asked:
                print(self.path, file=asked)
            while (folder / "hold").exists():
                time.sleep(0.05)
            if (folder / "throttle").exists():
                headers = {"Content-Type": "application/json", "Content-Length": len(THROTTLED)}
                return self.answer(429, headers.items(), THROTTLED)
        registry = http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))
        registry.putrequest(self.command, self.path, skip_host=True)
        for header in self.headers.items():
            registry.putheader(*header)
        registry.endheaders()
        reply = registry.getresponse()
        return self.answer(reply.status, reply.getheaders(), reply.read())

    do_HEAD = do_GET

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Turnstile)
    print("the turnstile is up", flush=True)
    server.serve_forever()
