import datetime
import io
import json
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_tasks import TaskError, TaskSet, json_rows, sources
from tests.tasks.rows import LAYOUTS, lines, row

ROWS = [row(3), row(1), row(2)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tasks.jsonl"


def read(source):
    with TaskSet.open(source) as tasks:
        return list(tasks)


def assert_holds(source, rows):
    tasks = read(source)
    assert [{name: getattr(task, name) for name in row()} for task in tasks] == rows


def refusal(source):
    with pytest.raises(TaskError) as caught:
        TaskSet.open(source)
    return str(caught.value)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [ROWS, ROWS[:1]], ids=["three", "one"])
def test_every_layout_gives_the_same_tasks_in_file_order(file, layout, rows):
    file.write_bytes(LAYOUTS[layout](rows))
    assert_holds(file, rows)


def test_an_object_of_many_rows_is_read_to_its_end(file):
    rows = [row(number) for number in range(500)]
    file.write_bytes(LAYOUTS["keyed"](rows))
    assert_holds(file, rows)


def test_a_first_row_that_starts_with_an_object_is_not_taken_for_an_object_of_rows(file):
    file.write_text(lines({"build": {"python": "3.9"}, **each} for each in ROWS))
    assert_holds(file, ROWS)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from(list(LAYOUTS)), st.integers(4, 90))
def test_every_value_is_kept_however_long_the_lines_are(tmp_path_factory, values, layout, piece):
    rows = [{"instance_id": str(number), "value": value} for number, value in enumerate(values)]
    file, found = tmp_path_factory.getbasetemp() / "values.json", []
    file.write_bytes(LAYOUTS[layout](rows))
    with mock.patch.object(json_rows, "_PIECE", piece):
        sources.Source(file).read(found.append)
    assert repr([each.value["value"] for each in found]) == repr(values)
    if layout in ("lines", "CRLF", "UTF-16"):
        assert [each.number for each in found] == list(range(1, len(rows) + 1))


@given(st.data(), st.sampled_from(["lines", "indented list", "keyed", "gzip"]))
def test_a_damaged_file_gives_tasks_or_a_task_error(tmp_path_factory, data, layout):
    content = LAYOUTS[layout](ROWS)
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, len(content)))
    file = tmp_path_factory.getbasetemp() / "damaged.json"
    file.write_bytes(content[:start] + data.draw(st.binary(max_size=3)) + content[end:])
    try:
        assert read(file)
    except TaskError as error:
        assert str(file) in str(error)


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ('{"instance_id": "a", ', "not valid JSON"),
        ('{"instance_id": "cut', "not valid JSON"),
        ("{'instance_id': 'a'}", "not valid JSON"),
        ("[1]", "a row must be an object, and this is a list"),
        ("[" * 100_000, "recursion depth"),
        (json.dumps(row(instance_id=...)), "no instance_id"),
        (json.dumps(row(instance_id="a\nb")), "one line"),
        (json.dumps(row(9, patch=["x"])), "patch must be text"),
        (json.dumps(row(9, patch="\udce9")), "surrogate"),
        (json.dumps(row(9, eval_script="a\0")), "NUL"),
        (json.dumps(row(9, image="--help")), "not an image name"),
        (json.dumps(row(9, image=...)), "has no image"),
        (json.dumps(row(9, eval_type="some")), "eval_type must be"),
        (json.dumps(row(9, FAIL_TO_PASS="test_a")), "FAIL_TO_PASS must be a list"),
        (json.dumps(row(9, FAIL_TO_PASS="['a' 'b']")), "FAIL_TO_PASS must be a list"),
        (json.dumps(row(9, PASS_TO_PASS=[1])), "PASS_TO_PASS must be a list"),
        (json.dumps(row(9, FAIL_TO_PASS=...)), "no FAIL_TO_PASS"),
        (json.dumps(row(1)), "acme__calc-1 is a duplicate: it is also at line 1"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_row_is_named_with_its_file_and_line(file, bad, problem):
    file.write_text(f"{lines([row(1)])}\n{bad}\n{lines([row(2)])}")
    message = refusal(file)
    assert message.startswith(f"{file}, line 3: ")
    assert problem in message


@pytest.mark.parametrize("bad", [row(2, patch=7), None, [1]])
def test_a_bad_row_in_a_list_is_named_by_its_number(file, bad):
    file.write_text(json.dumps([row(1), bad, row(3)]))
    assert refusal(file).startswith(f"{file}, row 2: ")


@pytest.mark.parametrize("bad", [7, None, [1]])
def test_a_member_that_is_no_object_is_named_by_its_number(file, bad):
    file.write_text(json.dumps({"a": row(1), "b": bad, "c": row(3)}))
    assert refusal(file).startswith(f"{file}, row 2: a row must be an object")


def test_files_that_are_joined_give_the_rows_of_both(file):
    for layout in ("no last newline", "jq output", "list", "keyed"):
        between = b"" if layout == "no last newline" else b"\n"
        file.write_bytes(LAYOUTS[layout](ROWS[:2]) + between + LAYOUTS[layout](ROWS[2:]))
        assert_holds(file, ROWS)


def test_a_key_that_comes_twice_is_a_duplicate(file):
    body = json.dumps(row(instance_id=...))
    file.write_text(f'{{\n"a": {body},\n"a": {body}\n}}')
    assert refusal(file) == f"{file}, row 2: a is a duplicate: it is also at row 1"


@pytest.mark.parametrize("layout", ["lines", "list", "keyed"])
def test_several_bad_rows_are_named_at_once_but_not_thousands(file, layout):
    file.write_bytes(LAYOUTS[layout]([row(number, patch=1) for number in range(1000)]))
    message = refusal(file)
    assert message.count("patch must be text") == 10
    assert message.endswith("\nThe rest of the file was not checked.")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "holds no tasks"),
        (b"[]", "holds no tasks"),
        (b"{}", "holds no tasks"),
        (lines(ROWS).encode() + '{"a": "é"}'.encode("latin-1"), "line 4: the byte 0xe9 is not"),
        (json.dumps(ROWS).encode()[:-1], "row 4: not valid JSON"),
        (json.dumps(ROWS).encode() + b"\nDone.", "'Done.' follows its end"),
        (LAYOUTS["keyed"](ROWS).replace(b'"diff 1', b"diff"), "row 2: not valid JSON"),
        (b"[" + b"\n" * 9000 + b'"\xe9"]', "line 9001: the byte 0xe9 is not"),
        (LAYOUTS["gzip"](ROWS)[:-20], "cannot be read"),
        (b"PAR1 and no more", "not a sound Parquet file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"instance_id": {"0": "a"}, "image": {"0": "b"}}', 'orient="records"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_says_why(file, content, problem):
    file.write_bytes(content)
    assert problem in refusal(file)


def test_a_missing_file_is_not_looked_for_on_the_hub():
    assert refusal("data/tasks.jsonl") == (
        "data/tasks.jsonl cannot be read: No such file or directory"
    )


@pytest.mark.parametrize(
    "spelling", [list, json.dumps, repr], ids=["list", "JSON string", "Python string"]
)
def test_test_lists_may_be_lists_or_strings(file, spelling):
    file.write_text(lines([row(PASS_TO_PASS=spelling(["a", "it's [b]"]))]))
    assert read(file)[0].PASS_TO_PASS == ["a", "it's [b]"]


@pytest.mark.parametrize("change", ["overwritten", "replaced", "removed"])
def test_what_happens_to_the_file_later_changes_no_task(file, change):
    file.write_text(lines(ROWS))
    with TaskSet.open(file) as tasks:
        before = list(tasks)
        if change != "overwritten":
            file.unlink()
        if change != "removed":
            file.write_text(lines(reversed(ROWS)).replace("diff", "DIFF"))
        assert [tasks.get(name) for name in tasks.ids] == before
        assert tasks.get("unknown") is None


def test_threads_each_get_the_row_they_asked_for(file):
    file.write_text(lines(row(number, hints="x" * 20_000) for number in range(100)))
    with TaskSet.open(file) as tasks, ThreadPoolExecutor(8) as threads:
        wanted = list(tasks.ids) * 10
        assert [task.instance_id for task in threads.map(tasks.get, wanted)] == wanted


@pytest.mark.parametrize("parquet", [False, True])
def test_a_pipe_is_read_like_a_file(file, parquet):
    content = io.BytesIO(lines(ROWS).encode() * (not parquet))
    if parquet:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), content)
    os.mkfifo(file)
    threading.Thread(target=file.write_bytes, args=[content.getvalue()], daemon=True).start()
    assert_holds(file, ROWS)


@pytest.mark.parametrize("layout", ["lines", "list", "keyed", "keyed without ids"])
def test_a_subset_keeps_its_layout_and_every_field(file, layout):
    rows = [row(number, extra={"n": number}, FAIL_TO_PASS='["a"]') for number in range(3)]
    file.write_bytes(LAYOUTS[layout](rows))
    with TaskSet.open(file) as tasks:
        subset = file.with_name(f"subset{tasks.suffix}")
        tasks.write(tasks.ids[::2], subset)
    if layout == "lines":
        assert (subset.suffix, subset.read_text()) == (".jsonl", lines(rows[::2]))
    else:
        assert subset.suffix == ".json"
        assert json.loads(subset.read_text()) == json.loads(LAYOUTS[layout](rows[::2]))


@pytest.mark.parametrize("kept", [[0, 2], []])
def test_parquet_is_read_and_a_subset_keeps_its_schema(tmp_path, kept):
    when = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    table = pyarrow.Table.from_pylist([{**r, "at": when, "raw": b"\xff", "no": None} for r in ROWS])
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet", row_group_size=2)
    assert_holds(tmp_path / "in.parquet", ROWS)
    with TaskSet.open(tmp_path / "in.parquet") as tasks:
        tasks.write([tasks.ids[i] for i in kept], tmp_path / f"out{tasks.suffix}")
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert written.schema == table.schema
    assert written.to_pylist() == [table.to_pylist()[i] for i in kept]


def test_a_bad_row_in_parquet_is_named_by_its_number(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row(1), row(1)]), tmp_path / "t")
    assert "row 2: acme__calc-1 is a duplicate: it is also at row 1" in refusal(tmp_path / "t")


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    (tmp_path / "t.parquet").write_bytes(b"PAR1")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    for source in (tmp_path / "t.parquet", "SWE-bench/SWE-bench_Verified"):
        assert "swe-pool[datasets]" in refusal(source)


def test_reading_json_loads_nothing_heavy(file):
    file.write_text(lines(ROWS))
    program = (
        "import sys; from pool_tasks import TaskSet; TaskSet.open(sys.argv[1]);"
        "print(sorted({'pyarrow', 'huggingface_hub', 'swebench', 'pool_server'}"
        " & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, file], text=True) == "[]\n"


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    import datasets
    import huggingface_hub.constants

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


def test_a_hub_layout_gives_its_test_split_unless_another_is_named(tmp_path, datasets):
    folder = tmp_path / "dataset"
    (folder / "data").mkdir(parents=True)
    for split, rows in {"test": ROWS, "train": [row(7)]}.items():
        path = folder / "data" / f"{split}-00000-of-00001.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert_holds(folder, ROWS)
    assert_holds(f"{folder}:train", [row(7)])
    assert "has no split 'dev'" in refusal(f"{folder}:dev")
    with TaskSet.open(folder) as tasks:
        tasks.write(tasks.ids[1:], tmp_path / f"subset{tasks.suffix}")
    assert_holds(tmp_path / "subset.parquet", ROWS[1:])


def test_a_saved_dataset_gives_its_only_split_in_its_own_order(tmp_path, datasets):
    dataset = datasets.Dataset.from_list(ROWS[::-1]).select([2, 1, 0])
    dataset.save_to_disk(tmp_path / "one")
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "many")
    assert_holds(tmp_path / "one", ROWS)
    assert_holds(tmp_path / "many", ROWS)


def test_a_dataset_that_cannot_be_loaded_is_a_task_error(tmp_path, datasets):
    (tmp_path / "empty").mkdir()
    assert "is a folder that cannot be loaded" in refusal(tmp_path / "empty")
    assert "is no file, and cannot be loaded" in refusal("nobody/nothing")


def test_forked_readers_each_get_the_task_that_they_ask_for(tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(row(n, patch="x" * 9000)) + "\n" for n in range(50)))

    def read(tasks):
        for name in tasks.ids * 100:
            assert tasks[name].instance_id == name

    with TaskSet.open(path) as tasks:
        fork = multiprocessing.get_context("fork").Process
        readers = [fork(target=read, args=[tasks]) for _ in range(3)]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
    assert [reader.exitcode for reader in readers] == [0, 0, 0]
