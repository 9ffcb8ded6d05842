"""Timeouts, background jobs, floods, and commands that wreck their container."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pool_client import ContainerLost
from tests.conformance.shell import processes, sh
from tests.support.waiting import wait_until

MIB = 1 << 20
OUTPUT_LIMIT = 8 * MIB
CUT_MARK = re.compile(r"\n\[[^\n]*truncated[^\n]*\]\n")

STUBBORN_TREE = """
trap '' TERM INT HUP
sleep 701 &
setsid sleep 702 &
(env -i setsid sleep 703 &)
until [ "$(pgrep -cfx 'sleep 70[123]')" = 3 ]; do sleep 0.02; done
echo all alive; echo warned >&2
sleep 704
"""

CHATTY_SERVER = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
listener.settimeout(0.01)
printed = 0
while True:
    print("chatter" * 1000, flush=True)
    printed += 7001
    try:
        with listener.accept()[0] as caller:
            caller.sendall(b"%d" % printed)
    except TimeoutError:
        pass
"""


def test_a_timeout_kills_the_whole_tree_and_nothing_else(box):
    sh(box, "sleep 700 &")
    earlier = wait_until(lambda: processes(box, "sleep 700"))
    result = box.exec(STUBBORN_TREE, timeout=6)
    assert (result.returncode, result.timed_out) == (-1, True)
    assert result.output == "all alive\nwarned\n"
    wait_until(lambda: not processes(box, "sleep 70[1-4]"), what="the tree to die")
    assert processes(box, "sleep 700") == earlier


def test_a_watchdog_that_is_a_line_out_of_step_harms_nothing_and_recovers(box):
    # A command that ends at the very instant of its timeout does this, but too seldom to test.
    sh(box, "sleep 710 &")
    earlier = wait_until(lambda: processes(box, "sleep 710"))
    sh(box, "echo >/proc/$PPID/fd/7")
    assert box.exec("echo on time", timeout=5).output == "on time\n"
    assert box.exec("sleep 711", timeout=0.2).timed_out
    assert sh(box, "ps -eo stat= | grep -c ^T || :").strip() == "0"
    assert processes(box, "sleep 710") == earlier


def test_a_timeout_spares_a_command_that_runs_beside_it(box):
    with ThreadPoolExecutor() as threads:
        waiting = "touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done; echo spared"
        other = threads.submit(sh, box, waiting, timeout=60)
        wait_until(lambda: box.exec("test -e /tmp/began").returncode == 0)
        assert box.exec("sleep 600", timeout=0.3).timed_out
        sh(box, "touch /tmp/go")
        assert other.result() == "spared\n"


def test_a_background_server_that_keeps_printing_goes_on_answering(box):
    box.write_file("/tmp/server.py", CHATTY_SERVER)
    started = box.exec("python3 /tmp/server.py &", timeout=60)
    assert (started.returncode, started.timed_out) == (0, False)

    def printed():
        reply = box.exec("cat 2>/dev/null </dev/tcp/127.0.0.1/8000", timeout=60)
        assert "chatter" not in reply.output
        return int(reply.output or 0)

    # Far more than a pipe holds: it would block here if nobody took its output.
    wait_until(lambda: printed() > MIB, what="the server to print a megabyte")


def test_orphans_are_reaped(box):
    sh(box, "for i in {1..300}; do (sleep 705 &); done")
    wait_until(lambda: len(processes(box, "sleep 705")) == 300, what="300 orphans")
    orphans = ",".join(processes(box, "sleep 705"))
    sh(box, f"kill {orphans.replace(',', ' ')}")
    # ps lists a zombie too.
    wait_until(lambda: box.exec(f"ps -o pid= -p {orphans}").output == "", what="their reaping")


@pytest.fixture(scope="module")
def battered(pool, image):
    """One lease takes every destructive command in turn."""
    with pool.lease(image) as lease:
        yield lease


@pytest.mark.parametrize(
    "command",
    [
        "kill -9 -1",
        "pkill -9 bash",
        "pkill sleep",
        "pkill -9 cat",
        "kill -9 $PPID",
        "rm -rf /tmp/*",
        "find /tmp /var/tmp /dev/shm -mindepth 1 -delete",
    ],
)
def test_a_destructive_command_gets_an_ordinary_reply_and_the_next_works(battered, command):
    sh(battered, "rm -f /root/runs; echo '# edited' >>calc.py")
    result = battered.exec(f"echo once >>/root/runs; {command}", timeout=60)
    assert not result.timed_out
    assert result.returncode in {0, 1, 137}
    assert sh(battered, "cat /root/runs") == "once\n"
    assert "+# edited" in battered.diff()


def peak_memory(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_a_flood_keeps_its_head_and_tail_in_bounded_memory_and_disk(server, box):
    memory_before = peak_memory(server)
    # Deleted files that are still open count too, so look at what every process holds.
    largest_file = "stat -L -c %s /proc/[0-9]*/fd/* 2>/dev/null | sort -n | tail -1"
    result = box.exec(f"echo first; yes {'x' * 99} | head -c 300000000; {largest_file}; echo last")
    assert (result.returncode, result.truncated) == (0, True)
    head, tail = CUT_MARK.split(result.output)
    assert head.startswith("first\nxxx")
    assert tail.endswith("\nlast\n")
    assert OUTPUT_LIMIT - 1000 < len(head) + len(tail) <= OUTPUT_LIMIT
    assert int(tail.split()[-2]) < 100 * MIB
    assert int(sh(box, "du -scb /tmp /var/tmp /dev/shm").split()[-2]) < 100 * MIB
    assert sum(file.stat().st_size for file in server.state_dir.rglob("*")) < 250 * MIB
    assert peak_memory(server) - memory_before < 250 * MIB


def test_output_of_exactly_the_limit_is_whole(common_box):
    result = common_box.exec(f"yes | head -c {OUTPUT_LIMIT}")
    assert (len(result.output), result.truncated) == (OUTPUT_LIMIT, False)


def test_a_flood_that_never_ends_is_cut_by_the_timeout(box):
    result = box.exec("echo first; yes", timeout=4)
    assert (result.returncode, result.timed_out, result.truncated) == (-1, True, True)
    head, tail = CUT_MARK.split(result.output)
    assert head.startswith("first\ny\n")
    assert len(head) + len(tail) <= OUTPUT_LIMIT
    assert sh(box, "echo clean") == "clean\n"


def test_a_child_killed_for_memory_is_reported_as_that(backend, pool, image):
    hog = "python3 -c 'b\"x\" * (1 << 30)'; exit $?"
    with pool.lease(image, memory="128m") as box:
        if backend.kills_whole_containers:
            with pytest.raises(ContainerLost, match="memory"):
                box.exec(hog)
            return
        result = box.exec(hog)
        assert (result.returncode, result.oom_killed, result.timed_out) == (137, True, False)
        after = box.exec("kill -KILL $$")
        assert (after.returncode, after.oom_killed) == (137, False)
