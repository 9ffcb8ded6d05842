"""Test scripts that download their tools. A download that fails is an error, and never a zero."""

import pytest

from pool_client import BadRequest
from pool_protocol.verifiers import Run
from pool_tasks import TaskSet
from tests.harbor.kit import TEST_SH, write_task

PYTEST = "python3 -m pytest /tests/test_outputs.py"
BY_UV = TEST_SH.replace(PYTEST, "cd /tests\nuvx \\\n  -w pytest \\\n  pytest test_outputs.py")
OTHER = "curl -LO https://example.test/tool\n./tool >/logs/verifier/reward.txt"
FAILED = "= test session starts =\n{}\n= 1 failed in 0.1s ="
# The server is on the container's own loopback, so that an outage can hit only one container.
STAND_IN = r"""
import http.server, os, threading, urllib.request

class Files(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if os.path.exists("/tmp/outage") else 200)
        self.end_headers()
        self.wfile.write(b'uvx() { python3 -m pytest "${@:4}"; }')

server = http.server.HTTPServer(("127.0.0.1", 0), Files)
threading.Thread(target=server.handle_request).start()
print(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").read().decode())
"""


def task_with(script, folder, toml="", **more):
    write_task(folder / "one", toml, files={"tests/test.sh": script, **more})
    with TaskSet.open(folder) as tasks:
        return tasks["one"]


@pytest.mark.parametrize(
    ("script", "log", "is_an_error"),
    [
        (BY_UV, "uvx: command not found", True),
        (BY_UV, "E: Unable to locate package primer3\n" + FAILED, True),
        (BY_UV, "W: Failed to fetch http://example.test/InRelease\n" + FAILED, False),
        (BY_UV, FAILED.format("curl: (6) Could not resolve host: the-agents.test"), False),
        (OTHER, "curl: (6) Could not resolve host: example.test", True),
        (OTHER, "curl: (7) Failed to connect to example.test port 443 after 0 ms", True),
        (OTHER, "curl: (7) Failed to connect to localhost port 80 after 0 ms", False),
        (OTHER, "curl: (22) The requested URL returned error: 503", True),
        (OTHER + "\ncurl -f localhost", "curl: (22) The requested URL returned error: 503", False),
        (OTHER, "error: Failed to fetch: `https://example.test/simple/pytest/`", True),
        (OTHER, "ERROR: Could not find a version that satisfies x (from versions: none)", True),
        (OTHER, "  cause: Request failed after 3 retries in 7.7s", True),
        (OTHER, "wrong answer", False),
        (TEST_SH, "E: Unable to locate package a\n" + FAILED, False),
    ],
    ids=lambda value: "" if "reward" in str(value) else None,
)
def test_a_zero_after_a_failed_download_is_no_result(script, log, is_an_error, tmp_path):
    verifier = task_with(script, tmp_path).verifier
    (tmp_path / "log").write_text(log)
    run = Run(log=tmp_path / "log", status=0, results={verifier.reward_file: "0"})
    assert verifier.score(run).outcome == ("no_results" if is_an_error else "tests_failed")
    assert verifier.model_copy(update={"official": True}).score(run).outcome == "tests_failed"


@pytest.mark.parametrize(("log", "outcome"), [("", "no_results"), (FAILED[:25], "timeout")])
def test_a_download_that_hangs_is_no_timeout_of_the_tests(log, outcome, tmp_path):
    verifier = task_with(BY_UV, tmp_path).verifier
    (tmp_path / "log").write_text(log)
    assert verifier.score(Run(log=tmp_path / "log", status=137, timed_out=True)).outcome == outcome


@pytest.mark.slow
async def test_an_outage_that_ends_a_moment_later_is_still_an_error(pool, plain_image, tmp_path):
    script = BY_UV.replace("cd /tests", "source <(python3 /tests/install.py)\ncd /tests")
    toml = f"[environment]\ndocker_image = '{plain_image}'\nworkdir = '/tmp'"
    tests = "def test_it(): assert open('/tmp/answer').read() == '42\\n'"
    files = {"tests/install.py": STAND_IN, "tests/test_outputs.py": tests}
    task = task_with(script, tmp_path, toml, **files)

    async def submitted(command):
        async with pool.lease(task=task) as box:
            await box.exec(command)
            return await box.submit(task=task)

    solved = await submitted("echo 42 >answer")
    assert solved.resolved and "canary" in solved.guards
    assert (await submitted("echo 41 >answer")).outcome == "tests_failed"
    with pytest.raises(BadRequest, match=r"(?s)a download failed.*503"):
        await submitted("echo 42 >answer; touch outage")
