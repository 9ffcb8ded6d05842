"""An OpenAI-style endpoint with a script: one command, then the end. It logs what it is told."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

COMMAND = r"printf '\n\ndef sub(a, b):\n    return a - b\n' >>calc.py; echo in-$PWD"
STEPS = [("terminal", {"command": COMMAND}), ("finish", {"message": "Added sub."})]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        results = [each for each in asked["messages"] if each["role"] == "tool"]
        print(json.dumps(results), flush=True)
        message = {"role": "assistant", "content": "A title"}
        if asked.get("tools"):
            name, arguments = STEPS[len(results)]
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call-{len(results)}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        reply = {
            "id": f"reply-{len(results)}",
            "object": "chat.completion",
            "created": 0,
            "model": asked["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer(("", 8000), Model).serve_forever()
