"""`swe-pool shell` and Ctrl-C, as a person at a terminal meets them."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pytest

from pool_client import SyncPool
from tests.batch import kit
from tests.conformance.shell import processes
from tests.support.pools import clean_environment
from tests.support.waiting import wait_until

SHELL = [sys.executable, "-c", "from pool_cli.main import main; main()", "shell"]


def test_ctrl_c_in_the_blocking_client_kills_the_command(server, plain_image):
    with SyncPool(server.url).lease(plain_image) as box:
        source = (
            f"from pool_client import SyncPool\n"
            f"SyncPool({server.url!r}).attach({box.lease_id!r}).exec('sleep 920 & sleep 921')"
        )
        with subprocess.Popen([sys.executable, "-c", source], stderr=subprocess.PIPE) as client:
            wait_until(lambda: len(processes(box, "sleep 92[01]")) == 2)
            client.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in client.communicate()[1]
        assert not processes(box, "sleep 92[01]")


@pytest.mark.slow
def test_a_terminal_in_an_image(server, plain_image):
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (20, 90))
    before, screen = termios.tcgetattr(terminal), bytearray()

    def type_and_see(keys, wanted):
        def shown():
            while select.select([keyboard], [], [], 0)[0]:
                screen.extend(os.read(keyboard, 65536))
            return wanted in screen

        screen.clear()
        os.write(keyboard, keys)
        wait_until(shown, what=repr(wanted))

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = [*SHELL, plain_image, "--url", server.url]
    program = subprocess.Popen(command, env=clean_environment(), **streams)
    try:
        type_and_see(b"", b"/testbed# ")
        lease = screen.partition(b"Lease ")[2].partition(b".")[0].decode()
        type_and_see(b"stty size\r", b"20 90")
        termios.tcsetwinsize(terminal, (30, 70))
        program.send_signal(signal.SIGWINCH)
        type_and_see(
            b"until [[ $(stty size) = 30* ]]; do sleep .1; done; stty size; cat\r", b"30 70"
        )
        type_and_see(b"\3", b"/testbed# ")
        os.write(keyboard, b"exit 5\r")
        assert program.wait(60) == 5
        assert termios.tcgetattr(terminal) == before
        assert SyncPool(server.url).close_lease(lease) == 0
    finally:
        program.kill()
        program.wait()
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.slow
def test_a_script_in_a_task_of_a_file_on_a_pool_of_its_own(tmp_path):
    kit.save(tasks := tmp_path / "tasks.jsonl", [kit.task("calc-1")])

    def run(task):
        command, script = [*SHELL, task, "--tasks", tasks], "ls calc.py; echo warned >&2; exit 3"
        done = subprocess.run(
            command, input=script, text=True, capture_output=True, env=clean_environment()
        )
        return done.returncode, done.stdout, done.stderr

    assert run("calc-1") == (3, "calc.py\n", "warned\n")
    assert "has no task calc-2" in run("calc-2")[2]
