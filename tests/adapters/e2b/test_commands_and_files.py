"""The unchanged SDK in one sandbox, on a node and through a gateway that has a token."""

import io
import random

import e2b
import pytest
from e2b import PtySize, Sandbox

from tests.adapters.support import blocks, point_e2b_at
from tests.gateway.kit import gateway_to
from tests.support.waiting import wait_until

TOKEN = "a token, not hex"


@pytest.fixture(scope="module", params=["node", "gateway"])
def url(request, server):
    if request.param == "node":
        yield server.url
        return
    with gateway_to([server.url], env={"SWE_POOL_TOKEN": TOKEN}) as gateway:
        yield gateway.url


@pytest.fixture(autouse=True)
def sdk_variables(url, monkeypatch):
    point_e2b_at(monkeypatch, url, TOKEN)


@pytest.fixture(scope="module")
def sandbox(url, agent_image):
    with pytest.MonkeyPatch.context() as monkeypatch:
        point_e2b_at(monkeypatch, url, f"e2b_{TOKEN.encode().hex()}")
        sandbox = Sandbox.create(agent_image, timeout=900, envs={"OF_SANDBOX": "1"})
    with sandbox:
        yield sandbox


def test_the_pages_example(plain_image, capsys):
    [source] = blocks("e2b.md", "python")
    exec(source.replace("my-task", plain_image), {})
    assert capsys.readouterr().out == "42\n\n"


def test_a_command_has_its_streams_status_user_folder_and_variables(sandbox):
    assert sandbox.commands.run("pwd; whoami").stdout == "/testbed\nroot\n"
    command = 'echo "$OF_SANDBOX $OWN $PWD"; whoami >&2; exit 3'
    with pytest.raises(e2b.CommandExitException) as failed:
        sandbox.commands.run(command, envs={"OWN": "a b"}, cwd="/tmp", user="agent")
    result = failed.value
    assert (result.stdout, result.stderr, result.exit_code) == ("1 a b /tmp\n", "agent\n", 3)
    with pytest.raises(e2b.InvalidArgumentException, match="nobody-here"):
        sandbox.commands.run("true", user="nobody-here")


def test_output_longer_than_the_pool_keeps_arrives_whole(sandbox):
    assert len(sandbox.commands.run("yes | head -c 20000000", timeout=0).stdout) == 20_000_000


def test_a_timeout_kills_the_command_and_its_children(sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 731 & sleep 731", timeout=2)
    wait_until(lambda: not sandbox.commands.run("pgrep -f 'sleep 73[1]' || true").stdout)


def test_a_background_command_is_listed_fed_joined_again_and_killed(sandbox):
    cat = sandbox.commands.run("cat", background=True, stdin=True)
    assert (cat.pid, ["-l", "-c", "cat"]) in [(p.pid, p.args) for p in sandbox.commands.list()]
    cat.disconnect()
    again = sandbox.commands.connect(cat.pid)
    sandbox.commands.send_stdin(cat.pid, "one ")
    sandbox.commands.stream_input(cat.pid, ["two ", b"three"])
    again.close_stdin()
    assert again.wait().stdout == "one two three"
    sleeper = sandbox.commands.run("sleep 100", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException, match="137"):
        sleeper.wait()
    assert not sleeper.kill()


def test_a_terminal_can_be_resized(sandbox):
    terminal, seen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=31, cols=97))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=seen.append)
    assert b"31 97" in b"".join(seen)


def test_files_keep_their_bytes_names_and_owner(sandbox):
    files, content = sandbox.files, random.Random(1).randbytes(100_000)
    names = ["/tmp/many/$(a) 'b'", '/tmp/many/"é";\\c', "/tmp/many/deep/-x"]
    written = files.write_files([{"path": name, "data": content} for name in names], user="agent")
    assert [each.path for each in written] == names
    assert all(files.read(name, format="bytes") == content for name in names)
    listed = {each.path: each for each in files.list("/tmp/many", depth=2)}
    assert listed.keys() == {*names, "/tmp/many/deep"}
    assert (listed[names[0]].owner, listed[names[0]].size) == ("agent", len(content))
    assert files.write("~/empty", "", user="agent", gzip=True).path == "/home/agent/empty"
    assert files.read("/home/agent/empty") == ""
    with pytest.raises(e2b.InvalidArgumentException, match="denied"):
        files.write("/etc/passwd", "", user="agent")


def test_an_upload_may_be_larger_than_the_largest_request(sandbox):
    content = random.Random(2).randbytes(70 << 20)
    sandbox.files.write("/tmp/large", io.BytesIO(content), request_timeout=600)
    assert sandbox.files.read("/tmp/large", format="bytes", request_timeout=600) == content


def test_folders_are_made_moved_and_removed(sandbox):
    files = sandbox.files
    assert files.make_dir("a/b") and not files.make_dir("a/b")
    assert files.rename("a", "c/d").path == "/testbed/c/d"
    sandbox.commands.run("ln -s d c/link")
    link = files.get_info("c/link")
    assert (link.type, link.symlink_target) == (e2b.FileType.SYMLINK, "/testbed/c/d")
    files.remove("c")
    assert not files.exists("c")
    for call in (files.read, files.list, files.get_info):
        with pytest.raises(e2b.FileNotFoundException):
            call("c")


def test_what_is_not_served_says_so(sandbox):
    with_steps = e2b.Template().from_image("any").run_cmd("true")
    for call in (
        sandbox.pause,
        sandbox.fork,
        sandbox.get_metrics,
        sandbox.create_snapshot,
        lambda: sandbox.files.watch_dir("/tmp"),
        lambda: sandbox.update_network({"deny_out": ["203.0.113.1"]}),
        lambda: Sandbox.create("any", lifecycle={"on_timeout": "pause"}),
        lambda: e2b.Volume.create("any"),
        lambda: e2b.Template.build(with_steps, "with-steps"),
    ):
        with pytest.raises(Exception, match="swe-pool does not serve"):
            call()
    assert sandbox.get_host(80).endswith(".invalid")
