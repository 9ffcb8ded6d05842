"""Several sources at once, and the copies that are kept between starts."""

import datetime
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pyarrow.parquet
import pytest

from pool_server.config.flags import parse_settings
from pool_tasks import TaskError, TaskSet, kept, sources, spool
from tests.tasks.rows import LAYOUTS, lines, row


def saved(path, *rows):
    path.write_text(lines(rows))
    return path


def tasks_in(*names):
    with TaskSet.open(*names) as tasks:
        return list(tasks)


def test_sources_of_any_format_are_read_in_order_and_written_as_one(tmp_path):
    (tmp_path / "a").write_bytes(LAYOUTS["keyed without ids"]([row(2)]))
    table = pyarrow.Table.from_pylist([row(1, at=datetime.date(2024, 1, 2))])
    pyarrow.parquet.write_table(table, tmp_path / "b")
    with TaskSet.open(tmp_path / "a", tmp_path / "b", tmp_path / "a") as tasks:
        assert tasks.ids == ("acme__calc-2", "acme__calc-1")
        assert tasks.where("acme__calc-1") == f"{tmp_path / 'b'}, row 1"
        tasks.write(tasks.ids, tmp_path / f"both{tasks.suffix}")
        assert tasks_in(tmp_path / "both.jsonl") == list(tasks)


def test_a_server_takes_the_flag_several_times():
    assert parse_settings(["--tasks", "a", "--tasks", "b/c:d"], "serve").tasks == ["a", "b/c:d"]


def test_an_id_in_two_sources_is_an_error_unless_only_one_can_be_graded(tmp_path):
    whole, same = saved(tmp_path / "whole", row(1)), saved(tmp_path / "same", row(2), row(1))
    bare = saved(tmp_path / "bare", row(1, eval_script=...))
    assert tasks_in(bare, whole) == tasks_in(whole, bare) == tasks_in(whole)
    with pytest.raises(TaskError, match=r"same, line 2: .* duplicate: .*whole, line 1"):
        TaskSet.open(whole, same)


@pytest.fixture
def readings(tmp_path, monkeypatch):
    """Makes every source worth keeping, and lists those that are read."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "WORTH_KEEPING", 1)
    monkeypatch.setattr(sources, "CLOCK_TICK", 0.02)
    names, read = [], sources.Source.read
    monkeypatch.setattr(
        sources.Source, "read", lambda self, take: names.append(self.name) or read(self, take)
    )
    return names


def copies(tmp_path):
    return [path for path in (tmp_path / "cache/swe-pool/tasks").iterdir() if not path.suffix]


def test_starts_at_the_same_time_and_later_read_the_source_once(tmp_path, readings):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(1), row(2)]), tmp_path / "t")
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(tasks_in, [tmp_path / "t"] * 4))
    with TaskSet.open(tmp_path / "t") as tasks:
        assert found == [list(tasks)] * 4
        tasks.write(tasks.ids, tmp_path / f"out{tasks.suffix}")
    assert len(readings) == 1
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == [row(1), row(2)]


def test_an_edit_that_keeps_size_and_time_is_seen_but_not_by_a_running_pool(tmp_path, readings):
    before = (file := saved(tmp_path / "t", row(1))).stat()
    tasks_in(file)
    with TaskSet.open(file) as running:
        os.utime(saved(file, row(2)), ns=(before.st_atime_ns, before.st_mtime_ns))
        assert tasks_in(file)[0].instance_id == "acme__calc-2"
        assert [task.instance_id for task in running] == ["acme__calc-1"]
    assert len(copies(tmp_path)) == 1


@pytest.mark.parametrize("fault", ["new reader", "cut short", "open to others"])
def test_a_copy_that_cannot_be_trusted_is_not_used(tmp_path, readings, monkeypatch, fault):
    first = tasks_in(file := saved(tmp_path / "t", row(1)))
    [copy] = copies(tmp_path)
    {
        "new reader": lambda: monkeypatch.setattr(spool, "reader_version", lambda: "0" * 64),
        "cut short": lambda: copy.write_bytes(copy.read_bytes()[-150:]),
        "open to others": lambda: copy.chmod(0o666),
    }[fault]()
    assert tasks_in(file) == first
    assert len(readings) == 2


def test_a_source_that_changes_while_it_is_read_is_not_kept(tmp_path, readings, monkeypatch):
    file = saved(tmp_path / "t", row(1))
    monkeypatch.setattr(sources.Source, "settle", lambda _: saved(file, row(1), row(2)))
    assert len(tasks_in(file)) == 2
    assert copies(tmp_path) == []


def test_the_copies_are_bounded_and_the_least_recently_used_goes(tmp_path, readings, monkeypatch):
    a, b, c = (saved(tmp_path / name, row(1)) for name in "abc")
    tasks_in(a)
    monkeypatch.setattr(kept, "MAX_BYTES", 2.5 * copies(tmp_path)[0].stat().st_size)
    for file in (b, a, c, a, b):
        time.sleep(0.02)
        tasks_in(file)
    assert readings == list(map(str, (a, b, c, b)))
    assert len(copies(tmp_path)) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, readings):
    (tmp_path / "cache").write_text("a file")
    assert len(tasks_in(saved(tmp_path / "t", row(1)))) == 1
