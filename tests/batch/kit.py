"""Tiny tasks on the plain image, and the commands as a user runs them."""

import difflib
import json
import re
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import docker

from tests.support import images
from tests.support.forking import Forked
from tests.support.pools import clean_environment
from tests.support.waiting import wait_until

MAIN = "from pool_cli.main import main; main()"
CALC = "def add(a, b):\n    return a + b\n"
SUB = "\n\ndef sub(a, b):\n    return a - b\n"
HIDDEN_TEST = "import calc\n\n\ndef test_sub():\n    assert calc.sub(3, 1) == 2\n"


def edit(path, before, after):
    """A git patch of one file. A `before` of None creates it."""
    header = f"diff --git a/{path} b/{path}\n" + "new file mode 100644\n" * (before is None)
    old = "/dev/null" if before is None else f"a/{path}"
    lines = difflib.unified_diff(
        (before or "").splitlines(True), after.splitlines(True), old, f"b/{path}"
    )
    return header + "".join(lines)


FIX = edit("calc.py", CALC, CALC + SUB)
NOOP = edit("calc.py", CALC, CALC + "# Nothing.\n")
BREAKS = edit("calc.py", CALC, CALC.replace("a + b", "a * b") + SUB)
TEST_PATCH = edit("test_sub.py", None, HIDDEN_TEST)
TEST_SUB, TEST_ADD = "test_sub.py::test_sub", "test_calc.py::test_add"


def script(before=""):
    """Shaped like SWE-bench's: it adds the hidden test, marks the run, and always exits 0."""
    return f"""#!/bin/bash
set -uxo pipefail
cd /testbed
{before}
git apply -v - <<'EOF_1'
{TEST_PATCH}
EOF_1
: '>>>>> Start Test Output'
python3 -m pytest -rA test_calc.py test_sub.py
: '>>>>> End Test Output'
git checkout HEAD test_calc.py
"""


def task(instance_id, **changes):
    return {
        "instance_id": instance_id,
        "repo": "acme/calc",
        "image": images.plain(),
        "problem_statement": "calc cannot subtract.",
        "patch": FIX,
        "test_patch": TEST_PATCH,
        "eval_script": script(),
        "FAIL_TO_PASS": json.dumps([TEST_SUB]),
        "PASS_TO_PASS": json.dumps([TEST_ADD]),
        "log_parser": "parse_log_pytest",
        **changes,
    }


def prediction(instance_id, patch, model="model"):
    return {"instance_id": instance_id, "model_name_or_path": model, "model_patch": patch}


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def arguments(folder, tasks, predictions, *more):
    """Save the inputs, and give the `eval` command for them. No predictions means gold."""
    source = "gold" if predictions is None else save(folder / "predictions.jsonl", predictions)
    files = ["--tasks", save(folder / "tasks.jsonl", tasks), "--predictions", source]
    return ["eval", *files, "--out", folder / "out", *more]


@contextmanager
def start(*arguments, env=None, **options):
    """Run `swe-pool` during a block, and `kill -9` it if it outlasts the block."""
    with subprocess.Popen(
        [sys.executable, "-c", MAIN, *map(str, arguments)],
        env=clean_environment(**env or {}),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    return _checked(process, status, *process.communicate())


def run(*arguments, status=0, env=None, cwd=None):
    """Run `swe-pool` to its end. It is forked, which saves its imports."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        env = clean_environment(**env or {})
        process = Forked(MAIN, *arguments, env=env, cwd=cwd, stdout=stdout, stderr=stderr)
        process.stdin.close()
        try:
            process.wait()
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return _checked(process, status, stdout.read(), stderr.read())


def _checked(process, status, stdout, stderr):
    assert process.returncode == status, stdout + stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


class Gate:
    """A line for an eval script, at which it waits until the test lets it go on."""

    def __init__(self):
        self._marker = uuid.uuid4().hex
        self._seen = set()
        wait = "until test -e /tmp/gate; do sleep 0.05; done"
        self.line = f"bash -c '{wait}' {self._marker}; . /tmp/gate"

    def arrival(self):
        """Wait for a container that was not at the gate before, and give the engine's entry."""
        with closing(docker.from_env()) as client:
            return wait_until(lambda: self._newcomer(client.api), 120, "a script at the gate")

    def open(self, container, command=":"):
        """The script runs `command`, and goes on."""
        write = 'echo "$0" >/tmp/next && mv /tmp/next /tmp/gate'
        # Detached, since the script may end and its container go before the exec has returned.
        execute = ["docker", "exec", "--detach", container["Id"]]
        subprocess.run([*execute, "sh", "-c", write, command], check=True)

    def _newcomer(self, api):
        # Through /proc, since the engine would run `ps` once for each container of every test.
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # It has gone.
                if (process / "cmdline").read_bytes().endswith(f"\0{self._marker}\0".encode()):
                    names = re.findall("[0-9a-f]{64}", (process / "cgroup").read_text())
                    for name in set(names) - self._seen:
                        for container in api.containers(filters={"id": name}):
                            self._seen.add(name)
                            return container
        return None


def results(out):
    """Every whole line of the journal, oldest first."""
    path = out / "results.jsonl"
    return (
        [json.loads(line) for line in path.read_text().split("\n")[1:-1]] if path.exists() else []
    )


def report(out, name="report.json"):
    return json.loads((out / name).read_text())
