"""Whatever archive a container sends, unpacking it changes nothing outside the target."""

import io
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pool_client import PoolError
from pool_client._archives import unpack

FILE, FOLDER, LINK, TWIN = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
NAMES = st.sampled_from(
    "a b a/b a/kept old old/kept . .. ../outside ../outside/kept OUTSIDE OUTSIDE/kept".split()
)
MEMBERS = st.tuples(st.sampled_from([FILE, FOLDER, LINK, TWIN, tarfile.FIFOTYPE]), NAMES, NAMES)


def archive(members, outside=""):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for kind, *names in members:
            name, link = (each.replace("OUTSIDE", str(outside)) for each in names)
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o6777
            member.size = 3 * (kind == FILE)
            tar.addfile(member, io.BytesIO(b"new"))
    return packed


def state(folder):
    stats = {path: path.lstat() for path in (folder, *folder.iterdir())}
    return {path: (s.st_mode, s.st_size, s.st_nlink, s.st_mtime_ns) for path, s in stats.items()}


@settings(max_examples=200)
@given(st.lists(MEMBERS, max_size=5))
@example([(LINK, "a", "OUTSIDE"), (FILE, "a/kept", "")])
@example([(LINK, "a", "OUTSIDE/kept"), (TWIN, "b", "a"), (FILE, "b", "")])
@example([(TWIN, "a", "old/kept"), (FOLDER, "old", "")])
def test_nothing_outside_the_target_changes(members):
    with tempfile.TemporaryDirectory() as scratch:
        outside, target = Path(scratch, "outside"), Path(scratch, "target")
        outside.mkdir()
        target.mkdir()
        (outside / "kept").write_text("as it was")
        (target / "old").symlink_to(outside)
        before = state(outside)
        with suppress(PoolError, OSError):
            unpack(archive(members, outside), target)
        assert state(outside) == before
        assert sorted(Path(scratch).iterdir()) == [outside, target]


def test_no_file_comes_out_setuid_and_a_way_out_is_an_error(tmp_path):
    unpack(archive([(FILE, "a", "")]), tmp_path)
    assert (tmp_path / "a").stat().st_mode & 0o7777 == 0o777
    with pytest.raises(PoolError, match="outside"):
        unpack(archive([(FILE, "../a", "")]), tmp_path / "target")
