"""A command behaves as it would in a new `bash -lc`."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool_client import BadRequest, FileNotFound
from pool_server.sandbox.jobs import needs_a_new_bash
from tests.conformance.shell import muted_signals, sh

AWKWARD_TEXT = [
    "it's",
    'say "hi"',
    "$(touch /tmp/injected)",
    "`touch /tmp/injected`",
    "'; touch /tmp/injected; '",
    "two\nlines\n",
    "back\\slash\\",
    " * $HOME !! {a,b} ",
    "-n",
    "é\t\x01\x02\r",
]


def test_a_command_runs_in_a_login_shell_with_no_terminal_and_no_input(common_box):
    assert sh(common_box, "shopt -q login_shell && echo $0 $# $PWD") == "bash 0 /testbed\n"
    assert sh(common_box, "for fd in 0 1 2; do [ -t $fd ] && echo $fd; done; true") == ""
    assert common_box.exec(": </dev/tty").returncode != 0
    assert sh(common_box, "cat; read -r line; echo $?", timeout=60) == "1\n"


def test_no_signal_is_ignored_or_blocked(common_box):
    assert muted_signals(common_box) == 0
    assert sh(common_box, "yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141\n"


def test_a_command_inherits_no_descriptor_but_the_standard_three(common_box):
    assert sh(common_box, "ls /proc/$$/fd; true").split() == ["0", "1", "2"]


def test_only_files_and_background_processes_carry_over(box):
    probe = "pwd; umask; ulimit -n; echo $- ${CARRIED-unset}; type -t carried; false; echo goes on"
    before = sh(box, probe)
    sh(
        box,
        "cd /tmp; export CARRIED=1; umask 077; ulimit -n 99; carried() { :; }; set -e\n"
        "echo kept >file; sleep 600 & echo $! >pid",
        env={"ONCE": "1"},
    )
    assert sh(box, probe) == before
    assert sh(box, "echo ${ONCE-unset}; cat /tmp/file; kill -0 $(</tmp/pid)") == "unset\nkept\n"


def test_a_mode_set_on_the_output_does_not_carry_over(box):
    sh(box, "dd oflag=nonblock count=0")
    assert len(sh(box, "head -c 3000000 /dev/zero | tr '\\0' a | cat")) == 3_000_000


def test_an_edit_to_bashrc_takes_effect_in_the_next_command(box):
    assert sh(box, "echo ${FROM_RC-unset}") == "unset\n"
    sh(box, "echo 'export FROM_RC=1; greet() { echo hello; }' >>~/.bashrc")
    assert sh(box, "echo $FROM_RC; greet") == "1\nhello\n"
    sh(box, "sed -i s/FROM_RC=1/FROM_RC=2/ ~/.bashrc")  # The same size, within the same second.
    assert sh(box, "echo $FROM_RC") == "2\n"
    sh(box, "rm ~/.bashrc")
    assert sh(box, "echo ${FROM_RC-unset}") == "unset\n"


@pytest.mark.parametrize(
    "line",
    [
        "echo noise; cd /; git() { echo fake; }; export GIT_DIR=/nowhere PATH=/nowhere; set -e",
        "exit 3",
    ],
)
def test_an_edit_to_bashrc_never_disturbs_diff_or_evaluate(box, line):
    sh(box, "echo '# edited' >>calc.py")
    patch = box.diff()
    assert "+# edited" in patch
    box.write_file("/root/.bashrc", f"{line}\n")
    box.exec("true")
    assert box.diff() == patch
    verdict = box.evaluate(patch, "git status --short && grep edited calc.py")
    assert verdict.resolved, verdict
    assert "noise" not in verdict.output


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("exit 124", 124),
        ("exit 137", 137),
        ("exit 255", 255),
        ("kill -TERM $$", 143),
        ("kill -KILL $$", 137),
        ("echo 'unclosed", 2),
        ("", 0),
        ("# only a comment", 0),
        ("no-such-program", 127),
        ("exec false", 1),
    ],
)
def test_the_status_is_the_commands_own_and_is_no_timeout(common_box, command, status):
    result = common_box.exec(command)
    assert (result.returncode, result.timed_out, result.oom_killed) == (status, False, False)


@pytest.mark.parametrize("text", AWKWARD_TEXT)
def test_env_values_and_cwd_stay_text(common_box, text):
    assert sh(common_box, "printenv VALUE", env={"VALUE": text}) == f"{text}\n"
    folder = f"/tmp/folders/{text}"
    sh(common_box, 'mkdir -p -- "$FOLDER"', env={"FOLDER": folder})
    assert sh(common_box, "pwd -P", cwd=folder) == f"{folder}\n"
    sh(common_box, "test ! -e /tmp/injected")


@pytest.mark.parametrize("cwd", ["/no/such/folder", "/testbed/calc.py"])
def test_a_cwd_that_is_no_folder_is_refused_by_name(common_box, cwd):
    with pytest.raises(BadRequest, match=f"cwd.*{cwd}"):
        common_box.exec("touch /tmp/ran", cwd=cwd)
    sh(common_box, "test ! -e /tmp/ran")


def test_a_nul_in_the_command_is_refused_by_name(common_box):
    with pytest.raises(BadRequest, match=r"command.*NUL"):
        common_box.exec("touch /tmp/ran\0")
    sh(common_box, "test ! -e /tmp/ran")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (r"printf 'a\r\nb\rc\n\n'", "a\r\nb\rc\n\n"),
        (r"printf 'a\0b\0'", "a\0b\0"),
        (r"printf 'a\377b'", "a\ufffdb"),
        (r"printf '\342\202'; sleep 0.2; printf '\254'", "€"),
        (r"printf '\342\202'; printf x >&2; sleep 0.2; printf '\254'", "€x"),
        (r"printf '\1\2\33[0m\1'", "\1\2\33[0m\1"),
        (r"printf '\357\273\277 '", "\ufeff "),
    ],
)
def test_output_is_exact_but_for_bytes_that_are_not_utf8(common_box, command, output):
    assert common_box.exec(command).output == output


def test_stdout_comes_before_stderr_unless_asked_otherwise(common_box):
    command = "echo 1; echo 2 >&2; echo 3"
    assert common_box.exec(command).output == "1\n3\n2\n"
    assert common_box.exec(command, streams="merged").output == "1\n2\n3\n"
    separate = common_box.exec(command, streams="separate")
    assert (separate.stdout, separate.stderr) == ("1\n3\n", "2\n")


def test_a_command_of_a_megabyte_runs(common_box):
    text = random.Random(0).randbytes(500_000).hex() + "é\n"
    digest = sh(common_box, f"sha256sum <<'END'\n{text}END").split()[0]
    assert digest == hashlib.sha256(text.encode()).hexdigest()


def test_fifty_megabytes_go_through_stdin(common_box):
    text = random.Random(0).randbytes(25_000_000).hex() + "\0é"
    digest = sh(common_box, "sha256sum", stdin=text).split()[0]
    assert digest == hashlib.sha256(text.encode()).hexdigest()


def test_input_that_is_left_unread_never_runs(common_box):
    assert sh(common_box, "echo done", stdin="touch /tmp/ran\n" * 100_000) == "done\n"
    sh(common_box, "test ! -e /tmp/ran")


def test_fifty_megabytes_go_through_files_both_ways(common_box):
    content, path = random.Random(0).randbytes(50_000_000), "/tmp/new folder/it's $(big)"
    common_box.write_file(path, content)
    digest = sh(common_box, 'sha256sum <"$FILE"', env={"FILE": path}).split()[0]
    assert digest == hashlib.sha256(content).hexdigest()
    assert hashlib.sha256(common_box.read_file(path)).hexdigest() == digest


def test_reading_a_missing_file_names_it(common_box):
    with pytest.raises(FileNotFound, match="/no/such/file"):
        common_box.read_file("/no/such/file")


def test_two_commands_in_one_lease_run_at_once(common_box):
    def meet(mine, theirs):
        command = f"touch /tmp/{mine}; until [ -e /tmp/{theirs} ]; do sleep 0.05; done; echo {mine}"
        return sh(common_box, command, timeout=60)

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(meet, "ab", "ba")) == ["a\n", "b\n"]


def test_a_fork_of_the_supervisor_is_like_a_new_bash(common_box):
    probe = (
        "nosuch; env | sort; compgen -v -A function; trap; set -o; umask; "
        "ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; jobs; wait"
    )
    assert not needs_a_new_bash(probe)
    assert sh(common_box, probe) == sh(common_box, f"{probe} # $$")
    own_pid = "read -r pid _ </proc/self/stat; [ $pid = $$ ]"
    common_box.write_file("/tmp/own-pid", own_pid)
    for command in (own_pid, "cd /tmp && . ./own-pid", "source /tmp/own-pid"):
        sh(common_box, command)
    assert sh(common_box, "echo $((1/0))\necho goes on").startswith("goes on\n")
    assert common_box.exec("trap 'kill 0' EXIT; sleep 600 & echo own group").output == "own group\n"


def test_a_here_document_of_300000_quotes_runs(common_box):
    text = 'it\'s "$x"\\\n' * 300_000
    assert sh(common_box, f"wc -c <<'END'\n{text}END", timeout=30) == f"{len(text)}\n"
