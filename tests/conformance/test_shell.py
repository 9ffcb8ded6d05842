"""`box.shell`, and cancelling a command."""

import asyncio

import pytest

from pool_client import Pool
from tests.conformance.shell import processes, sh
from tests.support.waiting import eventually, wait_until

SETUP = """
cd /tmp; pushd /usr >/dev/null; export SHOWN='a
b'; hidden=$'\\1"'; unset HOME; declare -A map; list=(1 '2 3'); readonly fixed=1
shopt -s extglob; umask 027; ulimit -Sn 200
greet() { case $1 in +(x)) echo "hello $1" ;; esac; }
"""
SHOW = """
map[key]=value; dirs; printenv SHOWN hidden HOME; echo "$hidden ${!map[@]} ${list[1]} $fixed"
umask; ulimit -Sn; greet xx
"""
STATE = '/usr /tmp\na\nb\n\1" key 2 3 1\n0027\n200\nhello xx\n'


@pytest.fixture(scope="module")
def box(pool, image):
    with pool.lease(image) as lease:
        yield lease


@pytest.fixture
def shell(box):
    with box.shell() as opened:
        assert opened.exec(SETUP).output == ""
        yield opened


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("echo out; (exit 7)", 7, "out\n"),
        ("exit 4", 4, ""),
        ("exec true", 0, ""),
        ("kill -KILL $$", 137, ""),
        ("trap 'echo bye' EXIT", 0, "bye\n"),
        ("cat; read", 1, ""),
        ("exec >/dev/null 2>&1", 0, ""),
        ("if then", 2, "syntax error"),
        ("echo 'open", 2, "unexpected EOF"),
        ("true\nno-such-program", 127, "line 2: no-such-program"),
        ("${missing?is unset}", 127, "is unset"),
    ],
)
def test_the_state_outlasts(shell, command, status, said):
    result = shell.exec(command)
    assert result.returncode == status
    assert said in result.output if said else not result.output
    assert shell.exec(SHOW).output == STATE


def test_a_timeout_kills_the_command_and_keeps_the_state_and_earlier_jobs(box, shell):
    shell.exec("sleep 811 & job=$!")
    assert shell.exec("sleep 812 & while :; do :; done", timeout=0.3).timed_out
    wait_until(lambda: not processes(box, "sleep 812"))
    assert shell.exec("kill $job").returncode == 0
    assert shell.exec(SHOW).output == STATE


def test_options_and_the_last_status_last(shell):
    assert shell.exec("set -euo pipefail; kept=1; false; echo no").returncode == 1
    assert shell.exec("echo $? $kept; false | true; echo no").output == "1 1\n"
    assert shell.exec("set +e -x").output == ""
    assert shell.exec("false; echo yes").output.replace("+", "") == "yes\n false\n echo yes\n"


def test_shells_share_nothing_and_leave_nothing(box):
    with box.shell(cwd="/", env={"A": "1"}, user="nobody") as one, box.shell() as other:
        assert one.exec('echo $PWD $A $(id -un); A=2; PATH=""').output == "/ 1 nobody\n"
        assert other.exec("echo $PWD $A; env | grep __shell").output == "/testbed\n"
        assert one.exec("read line; echo $A $line", stdin=b"in\n").output == "2 in\n"
        assert "shell" in sh(box, "ls -A /dev/shm")
    assert "shell" not in sh(box, "ls -A /dev/shm")


def test_nothing_runs_in_another_folder_than_the_shells(shell):
    shell.exec("mkdir /tmp/going; cd /tmp/going; rmdir /tmp/going")
    result = shell.exec("echo ran >&2")
    assert result.returncode == 1
    assert result.output.startswith("[swe-pool: nothing ran, since /tmp/going is gone")
    assert "The shell is in /testbed]" in result.output
    assert shell.exec("pwd").output == "/testbed\n"


def test_a_shell_outlives_its_first_folder_and_needs_no_block(box):
    box.exec("mkdir /tmp/first")
    shell = box.shell(cwd="/tmp/first")
    shell.exec("cd /etc; rmdir /tmp/first")
    assert shell.exec("pwd").output == "/etc\n"


async def test_cancelling_a_command_kills_its_tree_and_no_other(server, box):
    ours = Pool(server.url).attach(box.lease_id)
    other = asyncio.create_task(ours.exec("sleep 820"))
    doomed = asyncio.create_task(ours.exec("trap '' TERM; setsid -f sleep 821; sleep 822"))

    async def count():
        return int((await ours.exec("pgrep -cfx 'sleep 82[012]'")).output)

    async def are(number):
        return await count() == number

    await eventually(lambda: are(3))
    for task, left in ((doomed, 1), (other, 0)):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await eventually(lambda left=left: are(left))
