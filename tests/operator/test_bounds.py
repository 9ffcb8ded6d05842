"""The bounds and faults of the records' file, which a real pool would take days to reach."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_protocol.records import LeasesQuery
from pool_protocol.task import Environment
from pool_server import metrics
from pool_server.config.node import RecordSettings
from pool_server.pool.blueprint import Blueprint
from pool_server.pool.terms import Terms
from pool_server.records import entries, queries
from pool_server.records.archive import Archive
from pool_server.records.entries import Happening
from pool_server.records.excerpts import Redactor
from pool_server.records.writer import Writer
from pool_server.runtime import ContainerSpec

BLUEPRINT = Blueprint(ContainerSpec("image", "none", 1, 1), "/testbed")
FOREVER, LARGE = 1e12, 1 << 30


def terms(name, at=0):
    made_from = {"blueprint": BLUEPRINT, "evaluation_blueprint": BLUEPRINT}
    made_from["graded_in"] = Environment(image="image")
    return Terms(id=name, image="image", ttl=1, granted_at=at, **made_from)


def record(db, name, at=0, commands=0, size=0, ended=True):
    entries.opened(db, terms(name, at), "sha256:0")
    for number in range(commands):
        entries.happened(db, name, Happening("exec", at, 0.5, str(number), "x" * size))
    if ended:
        entries.ended(db, name, "closed", "", at)


def names(db):
    return [each.lease_id for each in queries.leases(db, LeasesQuery(limit=200)).leases]


def dropped():
    return metrics.REGISTRY.get_sample_value("swe_pool_records_dropped_total")


def test_a_long_lease_keeps_its_first_and_last_events_and_counts_all(tmp_path):
    with Archive(tmp_path, FOREVER, LARGE).transaction() as db:
        record(db, "long", commands=1000)
        found = queries.lease(db, "long")
    assert [int(event.text) for event in found.events] == [*range(100), *range(600, 1000)]
    assert found.events[100].omitted_before == 500
    assert (found.lease.commands, found.lease.command_seconds) == (1000, 500)


def test_age_takes_ended_leases_and_spares_open_ones(tmp_path):
    archive = Archive(tmp_path, 100, LARGE)
    with archive.transaction() as db:
        record(db, "open", at=1, ended=False)
        record(db, "old", at=2, commands=3)
        record(db, "recent", at=950)
    archive.prune(1000)
    assert names(db) == ["recent", "open"]
    assert db.execute("SELECT count(*) FROM events").fetchone()[0] == 0


@pytest.mark.parametrize("ended", [True, False])
def test_the_file_shrinks_to_its_budget_and_keeps_the_newest(tmp_path, ended):
    archive = Archive(tmp_path, FOREVER, 1 << 20)
    with archive.transaction() as db:
        for number in range(100):
            record(db, str(number), at=number, commands=20, size=3000, ended=ended)
    assert archive.is_over_budget()
    archive.prune(100)
    assert len(queries.lease(db, "99").events) == 20
    assert ("0" in names(db)) is not ended
    archive.close()
    assert 1 << 19 < (tmp_path / "records.db").stat().st_size <= 1 << 20


def test_the_default_budget_holds_10000_episodes_of_100_commands(tmp_path):
    archive, some = Archive(tmp_path, FOREVER, LARGE), 20
    with archive.transaction() as db:
        for number in range(some):
            # The longest output that is kept, and room for the command, the patch and the tail.
            record(db, str(number), commands=100, size=3072 + 2500)
    archive.close()
    size = (tmp_path / "records.db").stat().st_size
    assert size / some * 10_000 < RecordSettings().record_budget


def test_a_printed_patch_is_forgotten_when_the_agent_goes_on(tmp_path):
    with Archive(tmp_path, FOREVER, LARGE).transaction() as db:
        for name, printed in (("printed", True), ("taken", False)):
            record(db, name, ended=False)
            entries.patched(db, terms(name), "diff --git a b", 0, Redactor(), printed)
            assert queries.lease(db, name).patch == "diff --git a b"
            entries.happened(db, name, Happening("exec", 0, 0, "ls"))
            assert (queries.lease(db, name).patch is None) is printed


def test_a_lease_that_went_with_the_server_is_not_listed_as_open(tmp_path):
    with Archive(tmp_path, FOREVER, LARGE).transaction() as db:
        record(db, "gone", ended=False)
        entries.settle(db, {"unlisted": (terms("unlisted"), "")}, {"gone": None})
        assert entries.open_ids(db) == ["unlisted"]
        assert queries.lease(db, "gone").lease.state == "lost"


async def test_a_full_queue_drops_entries_and_counts_them(tmp_path):
    writer, before = Writer(Archive(tmp_path, FOREVER, LARGE)), dropped()
    for number in range(100):
        writer.add(1 << 20, record, str(number))
    assert len(await writer.read(names)) == 32
    assert dropped() - before == 68
    await writer.close()


async def test_a_damaged_file_is_put_aside(tmp_path):
    (tmp_path / "records.db").write_bytes(b"rubbish" * 1000)
    writer = Writer(Archive(tmp_path, FOREVER, LARGE))
    await writer.open()
    writer.add(0, record, "new")
    assert await writer.read(names) == ["new"]
    assert (tmp_path / "records.damaged").read_bytes() == b"rubbish" * 1000
    await writer.close()


async def test_a_full_disk_costs_only_the_records_made_meanwhile(root, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", tmp_path]).returncode:
        pytest.skip("cannot mount a small disk here")
    writer = Writer(Archive(tmp_path, FOREVER, LARGE))
    try:
        writer.add(0, record, "before", 1)
        await writer.flush()
        with pytest.raises(OSError, match="No space"):
            (tmp_path / "filler").write_bytes(bytes(41 << 20))
        writer.add(0, record, "meanwhile", 2)
        assert await writer.read(names) == ["before"]
        (tmp_path / "filler").unlink()
        writer.add(0, record, "after", 3)
        assert await writer.read(names) == ["after", "before"]
    finally:
        await writer.close()
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@given(st.lists(st.integers(0, 60), max_size=20), st.integers(0, 80), st.integers(0, 80))
def test_no_cut_leaves_part_of_a_secret(gaps, head, tail):
    secret = "ZYXWVUQPOM"
    text = "".join("." * gap + secret for gap in gaps)
    assert not set(Redactor({"key": secret}).ends(text, head, tail)) & set(secret)


def test_short_values_stay_unless_they_are_named_as_credentials():
    redactor = Redactor({"PAGER": "less", "DB_PASSWORD": "abcd", "EMPTY_KEY": ""})
    assert redactor.whole("less abcd") == "less ${DB_PASSWORD}"
