"""`box.start`: output, input, signals and terminals."""

import random

import pytest

from pool_client import BadRequest, OutputLost, ProcessNotFound
from tests.conformance.shell import processes, sh
from tests.support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def box(pool, image):
    with pool.lease(image, env={"FROM_LEASE": "lease"}) as lease:
        yield lease


def everything(process, offset=0):
    return b"".join(process.output(offset))


def read_until(process, wanted, offset=0):
    seen = b""
    for data in process.output(offset):
        if wanted in (seen := seen + data):
            return seen
    raise AssertionError(f"it ended without {wanted!r}: {seen!r}")


def test_output_comes_while_it_runs_and_again_from_an_offset(box):
    process = box.start("echo $$ $PWD $FROM_LEASE $A; read; echo no >&2; exit 3", env={"A": "a"})
    first = f"{process.pid} /testbed lease a\n".encode()
    assert read_until(process, b"\n") == first
    assert process.refresh().running
    process.write("\n")
    assert process.wait() == 3
    assert [(c.stream, c.data, c.offset) for c in process.chunks(2)] == [
        ("stdout", first[2:], 2),
        ("stderr", b"no\n", len(first)),
    ]
    assert everything(process, len(first) + 3) == b""
    with pytest.raises(BadRequest, match="offset"):
        everything(process, 1000)
    with pytest.raises(BadRequest, match="has ended"):
        process.write("more")
    process.kill()
    process.close_stdin()


def test_every_byte_passes_both_ways(box):
    data = b"\\x41\\c\\0%s\n\1\177" + bytes(range(256)) + random.Random(0).randbytes(MIB)
    process = box.start(["cat"])
    process.write(b"\1")  # It could be the start of one of the pool's marks.
    assert next(process.output()) == b"\1"
    process.write(data)
    process.close_stdin()
    assert everything(process, 1) == data
    assert process.info.returncode == 0


def test_another_client_finds_it_and_goes_on(pool, box):
    started = box.start(["head", "-n1"], tag="mine", cwd="/tmp")
    elsewhere = pool.attach(box.lease_id)
    (found,) = [each for each in elsewhere.processes() if each.info.tag == "mine"]
    assert (found.id, found.pid) == (started.id, started.pid)
    assert (found.info.command, found.info.cwd) == (["head", "-n1"], "/tmp")
    elsewhere.process(started.id).write("hello\n")
    assert everything(found) == b"hello\n"
    with pytest.raises(ProcessNotFound):
        box.process("nobody")


def test_a_signal_reaches_its_group_and_kill_its_whole_tree(box):
    process = box.start("trap 'echo caught' INT; setsid -f sleep 801; sleep 802; sleep 803")
    wait_until(lambda: len(processes(box, "sleep 80[12]")) == 2)
    process.write(b"x" * 200_000)  # Its input is full, and it must still be reached.
    process.signal("SIGINT")
    assert read_until(process, b"\n") == b"caught\n"
    process.kill()
    assert process.wait() == 137
    wait_until(lambda: not processes(box, "sleep 80[123]"))
    process = box.start(["sleep", "804"])
    process.signal(15)
    assert process.wait() == 143
    with pytest.raises(BadRequest, match="signal"):
        process.signal("TERM; reboot")


def test_its_timeout_and_its_failures_to_start(box):
    process = box.start("echo began; sleep 805", timeout=0.3)
    assert (process.wait(), process.info.timed_out) == (-1, True)
    missing = box.start(["no-such-program"])
    assert missing.wait() == 127
    assert b"not found" in everything(missing)
    assert box.start("cat", stdin=False).wait() == 0
    with pytest.raises(BadRequest, match="cwd"):
        box.start("true", cwd="/nowhere")
    assert sh(box, "echo fine") == "fine\n"


def test_it_runs_as_a_user_and_may_leave_a_job(box):
    process = box.start("id -un; sleep 806 <&0 & read", user="nobody", cwd="/")
    process.write(b"\n" + b"x" * 200_000)
    assert everything(process) == b"nobody\n"
    assert sh(box, "pkill -fx 'sleep 806' && echo alive", user="nobody", cwd="/") == "alive\n"


def test_a_flood_waits_for_its_reader_and_one_who_comes_late_is_told(box):
    flood = ["head", "-c", str(12 * MIB), "/dev/zero"]
    followed = box.start(flood)
    pieces = followed.output()
    size = len(next(pieces))
    wait_until(lambda: followed.refresh().output_end > 7 * MIB)
    assert size + sum(map(len, pieces)) == 12 * MIB
    ignored = box.start(flood)
    assert ignored.wait() == 0
    with pytest.raises(OutputLost, match=str(ignored.info.output_start)):
        everything(ignored)
    assert 7 * MIB < len(everything(ignored, ignored.info.output_start)) <= 9 * MIB


def test_a_terminal_has_a_size_an_echo_and_ctrl_c(box):
    script = 'echo "$$ $TERM $(stty size)"; read -r line; echo "<$line> $(stty size)" >&2; cat'
    process = box.start(script, tty=True, columns=100, rows=30)
    first = read_until(process, b"\n")
    assert first == f"{process.pid} xterm-256color 30 100\r\n".encode()
    process.resize(50, 10)
    process.write("typed\r")
    assert read_until(process, b"50\r\n", len(first)) == b"typed\r\n<typed> 10 50\r\n"
    wait_until(lambda: sh(box, f"ps -o comm= -s {process.pid}").count("cat"))
    process.write(b"\3")
    assert process.wait() == 130
    assert {chunk.stream for chunk in process.chunks()} == {"stdout"}
    counter = box.start(["wc", "-c"], tty=True)
    counter.write(b"123456789\n" * 5000 + b"end")
    counter.close_stdin()
    assert everything(counter).endswith(b"50003\r\n")
    argv = box.start(["printf", "%s|", "a 'b'", "$HOME\n"], tty=True)
    assert everything(argv) == b"a 'b'|$HOME\r\n|"
    with pytest.raises(BadRequest, match="no terminal"):
        box.start("true").resize(1, 1)
