"""The operator's commands, against a real pool."""

import json
import os
import pty
import socket

import pytest
from typer.testing import CliRunner

from pool_cli.main import app
from pool_client import PoolFull, SyncPool
from tests.operator.kit import MARKUP, READ_TOKEN, TARGET, TOKEN, TOKENS, swe_pool
from tests.support.pools import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def run(story):
    """In this process, which saves half a second a call."""
    env = {"SWE_ENV_SERVER_URL": story.server.url, "SWE_POOL_TOKEN": TOKEN}

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, arguments, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_status_says_where_the_time_goes(run, story):
    shown = run("status", "--span", "24h")
    for expected in (story.server.url, "/32", "starting containers", "1 tests_failed"):
        assert expected in shown
    assert run("status", "--span", "24h", "--json")["timings"]["exec"]["seconds"] > 0


def test_leases_are_one_to_a_line_and_names_stay_text(run, story):
    _, row = run("leases", "--run", "second").splitlines()
    assert row.startswith(story.right) and MARKUP in row and "resolved" in row
    found = run("leases", "--outcome", "tests_failed", "--json")
    assert [lease["lease_id"] for lease in found] == [story.grader, story.wrong]
    assert "No lease matches" in run("leases", "--run", "nothing")


def test_leases_pages_through_a_long_list(run, story, monkeypatch):
    monkeypatch.setattr("pool_cli.leases.MAX_PAGE", 2)
    assert len(run("leases", "--instance", "calc-", "--json")) == 3


def test_logs_explain_a_reward(run, story):
    shown = run("logs", story.wrong)
    for expected in ("$ cat > answer", "[exit 3]", "tests_failed", f"{TARGET} (FAIL_TO_PASS)"):
        assert expected in shown
    assert run("logs", story.wrong, "--patch") == story.patch
    assert f"FAILED {TARGET}" in run("logs", story.failure.evaluation_id, "--eval-log")
    assert run("logs", story.wrong, "--json")["verdict"]["evaluation"]["failed"] == 1


def test_logs_take_an_id_as_the_page_shortens_it(run, story):
    assert run("logs", story.wrong[:8]) == run("logs", story.wrong)
    too_short = swe_pool("logs", story.wrong[:7], "--url", story.server.url, **TOKENS)
    assert "no record" in too_short.stderr


@pytest.mark.parametrize("flag", ["--full", "--patch"])
def test_an_agents_escapes_do_not_reach_a_terminal(story, flag):
    reader, terminal = pty.openpty()
    arguments = ("logs", story.wrong, flag, "--url", story.server.url)
    swe_pool(*arguments, stdout=terminal, SWE_POOL_TOKEN=READ_TOKEN, TERM="xterm")
    os.close(terminal)
    with open(reader, "rb") as screen:  # noqa: PTH123
        shown = screen.read1(1 << 16).decode()
    assert r"\x1b]0;title\x07\x1b[2J\x9b31m" in shown
    assert not [each for each in ("\x1b]", "\x1b[2J", "\x07", "\x9b") if each in shown]


def test_close_ends_a_lease_or_a_run_and_says_what_was_not_open(run, story, plain_image):
    with story.pool.group(plain_image, 2, run="doomed") as (first, _):
        assert run("close", first.lease_id) == "Closed 1 lease.\n"
        assert "is not an open lease" in run("close", first.lease_id, status=1)
        assert run("close", "--run", "doomed", "--json")["closed"] == 1
        assert run("leases", "--run", "doomed", "--state", "open", "--json") == []


def test_drain_refuses_leases_until_it_is_undone(run, story, plain_image):
    try:
        assert "draining" in run("drain", "--node", "127.0.0.1", "--wait")
        with pytest.raises(PoolFull):
            SyncPool(story.server.url, TOKEN, patience=0).prewarm(plain_image, 0)
    finally:
        assert not run("drain", "--undo", "--json")[0]["draining"]


def test_the_commands_work_through_a_gateway_and_drain_one_node(run, story, start_pool):
    other = start_pool(env=TOKENS)
    gateway = start_pool("--exec-server-urls", f"{story.server.url},{other.url}", env=TOKENS)
    url = ("--url", gateway.url)
    (lease,) = run("leases", "--run", "first", "--json", *url)
    assert lease["node"] == story.server.url
    assert f"{TARGET} (FAIL_TO_PASS)" in run("logs", lease["lease_id"], *url)
    assert "no record" in swe_pool("logs", "nothing", *url, SWE_POOL_TOKEN=TOKEN).stderr

    def draining():
        return [node["draining"] for node in run("status", "--json", *url)["pool"]["nodes"]]

    run("drain", "--node", f"127.0.0.1:{other.port}", *url)
    assert draining() == [False, True]
    run("drain", "--undo", *url)
    assert draining() == [False, False]
    other.kill()
    assert f"The leases of {other.url} are missing" in run("leases", *url)
    assert "down" in run("status", *url, status=1)


@pytest.mark.parametrize(
    ("arguments", "token", "complaint"),
    [
        (["status"], "", "SWE_POOL_TOKEN"),
        (["status", "--url", "nonsense"], TOKEN, "is not of the form"),
        (["logs", "no/such\x1b[2J"], TOKEN, r"no record of a lease or an evaluation no/such\x1b"),
        (["close"], TOKEN, "or else --run"),
        (["close", "--run", "x"], READ_TOKEN, "read-only"),
        (["drain", "--node", "elsewhere"], TOKEN, "does not name exactly one"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(story, arguments, token, complaint):
    result = swe_pool(*arguments, SWE_ENV_SERVER_URL=story.server.url, SWE_POOL_TOKEN=token)
    assert result.returncode in (1, 2)
    assert complaint in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_doctor_passes_a_working_machine_and_changes_nothing(story, start_engine, tmp_path):
    flags = ("--state-dir", tmp_path / "state", "--min-free-disk", "1m")
    flags += ("--docker-host", start_engine().host)  # Its containers dial each other.
    result = swe_pool("doctor", "--port", story.server.port, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "a pool is serving" in result.stdout
    assert not list(tmp_path.iterdir())


def test_doctor_gives_each_failure_its_cure(tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", port := free_port())):
        flags = ("--port", port, "--state-dir", tmp_path / "file/state")
        flags += ("--docker-host", f"unix://{tmp_path}/none", "--max-containers-per-node", 10**10)
        result = swe_pool("doctor", "--json", *flags, cwd=tmp_path)
    failures = [each for each in json.loads(result.stdout) if each["result"] == "fail"]
    assert {each["check"] for each in failures} == {"engine", "state", "open files", "port"}
    assert all(each["cure"] for each in failures) and result.returncode == 1
