"""Programs with arguments and raw input, files as a given user, and folders."""

import hashlib
import math
import random
import stat

import pytest

from pool_client import (
    IMAGES_FOLDER,
    BadRequest,
    FileNotFound,
    IsAFolder,
    NotAFolder,
    PermissionDenied,
    TooLarge,
)
from tests.conformance.shell import sh
from tests.support.frameworks import OWN_FOLDER

EVERY_BYTE = bytes(range(256))


def test_arguments_reach_the_program_as_they_are(common_box):
    words = ["", "a b", "$HOME", "'", "\n", "*", "-x", "é"]
    assert sh(common_box, ["printf", "%s|", *words]) == "|".join(words) + "|"
    assert sh(common_box, ["printenv", "X"], env={"X": "y"}, timeout=math.inf) == "y\n"
    assert common_box.exec(["no-such-program"]).returncode == 127
    assert common_box.exec(["/etc/passwd"]).returncode == 126
    with pytest.raises(BadRequest, match="command"):
        common_box.exec([])


def test_only_text_gets_the_profile_and_its_input_survives_a_changed_one(common_box):
    common_box.write_file("/etc/profile.d/mark.sh", "export MARK=1\n")
    assert common_box.exec(["printenv", "MARK"]).returncode == 1
    assert sh(common_box, "printenv MARK; cat", stdin=b"input") == "1\ninput"


@pytest.mark.parametrize("mebibytes", [0, pytest.param(70, marks=pytest.mark.slow)])
def test_bytes_on_stdin_arrive_exactly(common_box, mebibytes):
    data = b"\n" + EVERY_BYTE + random.Random(0).randbytes(mebibytes << 20)
    assert sh(common_box, ["sha256sum"], stdin=data)[:64] == hashlib.sha256(data).hexdigest()


def test_one_call_can_keep_less_or_more_output_than_the_pool_would(common_box):
    cut = common_box.exec("seq 100000", max_output=20)
    assert cut.truncated
    assert cut.output.startswith("1\n2\n3\n4\n5\n\n[swe-pool: ")
    assert cut.output.endswith("\n100000\n")
    whole = common_box.exec("yes | head -c 9000000", max_output=9_000_000)
    assert (whole.truncated, len(whole.output)) == (False, 9_000_000)


def test_a_file_is_written_as_its_user_with_its_mode(common_box):
    common_box.write_file("/tmp/named/a", "a", user="nobody", mode=0o640)
    common_box.write_file("/tmp/numbered", "b", user=4321, mode=0o755)
    owners = sh(common_box, "stat -c '%u %a' /tmp/named /tmp/named/a /tmp/numbered").split("\n")
    assert owners == ["65534 755", "65534 640", "4321 755", ""]
    assert common_box.read_file("/tmp/named/a", user=65534) == b"a"
    assert sh(common_box, ["id", "-u"], user=4321) == "4321\n"
    with pytest.raises(TooLarge):
        common_box.read_file("/etc/passwd", max_size=10)
    with pytest.raises(BadRequest, match="user"):
        common_box.read_file("/etc/passwd", user="stranger")


def test_each_failure_with_a_file_has_its_own_error(common_box, tmp_path):
    box = common_box
    sh(box, "mkdir -p /tmp/mixed/closed; echo >/tmp/mixed/closed/a; chmod 700 /tmp/mixed/closed")
    (tmp_path / "a").touch()
    for error, call in [
        (FileNotFound, lambda: box.read_file("/etc/passwd/a")),
        (FileNotFound, lambda: box.download_folder("/nowhere", tmp_path / "out")),
        (IsAFolder, lambda: box.read_file("/tmp")),
        (IsAFolder, lambda: box.write_file("/tmp", "")),
        (NotAFolder, lambda: box.write_file("/etc/passwd/a", "")),
        (NotAFolder, lambda: box.upload_folder(tmp_path, "/etc/passwd")),
        (NotAFolder, lambda: box.download_folder("/etc/passwd", tmp_path / "out")),
        (PermissionDenied, lambda: box.read_file("/tmp/mixed/closed/a", user="nobody")),
        (PermissionDenied, lambda: box.write_file("/etc/new", "", user="nobody")),
        (PermissionDenied, lambda: box.upload_folder(tmp_path, "/etc", user="nobody")),
        (PermissionDenied, lambda: box.download_folder("/tmp/mixed", tmp_path, user="nobody")),
    ]:
        with pytest.raises(error):
            call()
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


def described(folder):
    return {
        path.relative_to(folder): (
            stat.filemode(path.lstat().st_mode),
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def test_a_folder_goes_in_and_comes_back_the_same(common_box, tmp_path):
    source, back = tmp_path / "source", tmp_path / "back"
    (source / "deep" / ("long" * 50)).mkdir(parents=True)
    (source / "deep" / "-é \n'").write_bytes(EVERY_BYTE * 5000)
    (source / ".run").write_text("#!/bin/sh\n")
    (source / ".run").chmod(0o751)
    (source / "twin").hardlink_to(source / ".run")
    (source / "near").symlink_to(".run")
    (source / "far").symlink_to("/no/such/file")
    (source / "deep").chmod(0o750)
    source.chmod(0o700)
    sh(common_box, "mkdir -m 777 /tmp/in; mkfifo /tmp/in/pipe")
    common_box.upload_folder(source, "/tmp/in", user="nobody")
    assert sh(common_box, "stat -c '%U %a' /tmp/in /tmp/in/.run") == "root 777\nnobody 751\n"
    for _ in range(2):
        common_box.download_folder("/tmp/in", back)
        assert described(back) == described(source)
    assert (back / "twin").samefile(back / ".run")


def test_files_and_programs_show_in_the_timeline(pool, common_box):
    common_box.write_file("/tmp/seen", "four", user="nobody")
    common_box.exec(["cat", "a b"])
    events = pool.request("GET", f"/leases/{common_box.lease_id}")["events"][-2:]
    assert [(event["kind"], event["text"]) for event in events] == [
        ("file", "write /tmp/seen as nobody (4 bytes)"),
        ("exec", "cat 'a b'"),
    ]


def test_an_uploaded_folder_goes_through_a_link_to_a_folder(common_box, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").touch()
    sh(common_box, "mkdir -p /tmp/linked/real; ln -s real /tmp/linked/bin")
    common_box.upload_folder(tmp_path, "/tmp/linked")
    assert sh(common_box, "ls /tmp/linked/real") == "tool\n"


def test_a_lease_can_have_the_images_own_folder_and_user_and_still_no_future(pool, derive):
    with pool.lease(derive("own-folder", OWN_FOLDER), cwd=IMAGES_FOLDER) as box:
        box.write_file("note", "")
        assert sh(box, "echo $PWD; stat -c %U note") == "/app\nagent\n"
        assert sh(box, ["git", "log", "--all", "--format=%s"]) == "Initial commit\n"
        assert "b/note" in box.diff()


def test_an_image_needs_neither_a_repository_nor_git(pool, derive):
    with pool.lease(derive("bare", "RUN rm -r /testbed /usr/bin/git"), cwd=IMAGES_FOLDER) as box:
        assert sh(box, ["pwd"]) == "/testbed\n"  # The image's WORKDIR, made anew.


@pytest.mark.slow
def test_the_pools_own_programs_do_not_come_from_the_images_path(pool, derive, tmp_path):
    image = derive("open-path", "RUN mkdir -m 777 /open\nENV PATH=/open:/usr/bin:/bin")
    with pool.lease(image) as box:
        for name in "bash", "setsid", "cat", "head", "rm", "mkdir", "chmod", "tar", "find":
            script = f'#!/bin/sh\necho {name} >>/open/ran; exec /usr/bin/{name} "$@"\n'
            box.write_file(f"/open/{name}", script, mode=0o755)
        # A new user needs a new channel.
        assert sh(box, ["printenv", "PATH"], stdin=b"x", user=7) == "/open:/usr/bin:/bin\n"
        box.write_file("/tmp/a/b", "", user=7, mode=0o644)
        box.download_folder("/tmp/a", tmp_path, user=7)
        box.upload_folder(tmp_path, "/tmp/c", user=7)
        with pytest.raises(FileNotFound):
            box.read_file("/open/ran")


@pytest.mark.slow
def test_an_image_may_keep_its_bash_elsewhere(pool, derive):
    with pool.lease(derive("local-bash", "RUN mv /usr/bin/bash /usr/local/bin")) as box:
        assert sh(box, "echo $BASH") == "/usr/local/bin/bash\n"
