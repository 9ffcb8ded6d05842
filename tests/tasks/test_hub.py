"""Hub names, through the real library, against a small Hub on loopback."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet
import pytest

from pool_tasks import TaskError, TaskSet
from tests.tasks import rows, scriptless
from tests.tasks.test_prepared_families import R2E, SMITH

CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: other, path: [more/*.parquet]}
---
"""
# The library reads HF_ENDPOINT as it is imported.
LOAD = """
import json, sys
from pool_tasks import TaskError, TaskSet

def load(name):
    try:
        with TaskSet.open(name) as tasks:
            return [task.refusal or task.instance_id for task in tasks]
    except TaskError as error:
        return str(error)

print(json.dumps(list(map(load, sys.argv[1:]))))
assert "datasets" not in sys.modules
"""


def parquet(*found):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(found), file := io.BytesIO())
    return file.getvalue()


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        words = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")[2:]
        name, action, path = "/".join(words[:2]), words[2:3], "/".join(words[4:])
        if (files := self.server.datasets.get(name)) is None:
            return self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        commit = digest("".join(map(digest, files.values())).encode())
        if action == ["resolve"]:
            self.server.fetched += [path] * (self.command == "GET")
            headers = {"X-Repo-Commit": commit, "ETag": f'"{digest(files[path])}"'}
            return self.reply(200, files[path], headers)
        listing = {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in files]}
        if action == ["tree"]:
            listing = [
                {"type": "file", "path": each, "size": len(data), "oid": digest(data)}
                for each, data in files.items()
            ]
        return self.reply(200, json.dumps(listing).encode(), {})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@contextmanager
def serving(datasets, home):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.datasets, hub.fetched = datasets, []
        hub.env = {name: value for name, value in os.environ.items() if name[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "XDG_CACHE_HOME": str(home),
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=hub.serve_forever, args=[0.02]).start()
        try:
            yield hub
        finally:
            hub.shutdown()


def load(hub, *names):
    done = subprocess.run([sys.executable, "-c", LOAD, *names], env=hub.env, capture_output=True)
    assert done.returncode == 0 and b"Fetching" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def test_each_family_loads_by_its_name_and_only_the_split_is_fetched(tmp_path):
    classic = rows.row(repo="django/django", eval_script=..., image=...)
    datasets = {
        "SWE-bench/SWE-smith": {
            "README.md": CARD.encode(),
            "data/train-00000-of-00002.parquet": parquet(SMITH),
            "data/train-00001-of-00002.parquet": parquet(SMITH | {"instance_id": "second"}),
            "more/unused.parquet": b"",
        },
        "R2E-Gym/R2E-Gym-Subset": {"data/train-00000-of-00001.parquet": parquet(R2E)},
        "SWE-Gym/SWE-Gym": {"rows.parquet": parquet(scriptless.row("gym"))},
        "SWE-bench-Live/SWE-bench-Live": {
            "test.jsonl": rows.lines([scriptless.row("live")]).encode(),
            "train.jsonl": b"[",
        },
        "princeton-nlp/SWE-bench_Lite": {"test.parquet": parquet(classic)},
        "SWE-bench/SWE-bench_Lite": {"test.parquet": parquet(rows.row())},
    }
    with serving(datasets, tmp_path) as hub:
        smith, *others = list(datasets)[:-1]
        *found, unsplit, unknown = load(hub, f"{smith}:train", *others, smith, "nobody/nothing")
    ids = [[SMITH["instance_id"], "second"], ["sums-1f"], ["gym"], ["live"], ["acme__calc-1"]]
    assert found == ids
    assert "has no split 'test'" in unsplit and unsplit.endswith("train, other")
    assert "is no file, and cannot be loaded" in unknown
    assert "more/unused.parquet" not in hub.fetched


@pytest.mark.slow
def test_a_start_takes_the_newest_revision_or_with_no_hub_the_last(tmp_path):
    files = {"README.md": b"Tasks", "a.parquet": parquet(rows.row(1)), "b.parquet": b""}
    with serving({"acme/tasks": files}, tmp_path) as hub:
        for number in (2, 3):
            files["b.parquet"] = parquet(rows.row(number))
            assert load(hub, "acme/tasks") == [["acme__calc-1", f"acme__calc-{number}"]]
    assert hub.fetched.count("a.parquet") == 1
    assert load(hub, "acme/tasks") == [["acme__calc-1", "acme__calc-3"]]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"data/test-00001-of-00002.parquet": ""}, "only 1 of its 2 files"),
        ({"README.md": CARD.replace("more/", "../")}, "outside it"),
        ({"README.md": "---\nconfigs: [config_name: a, config_name: b]\n---\n"}, r"\(a, b\)"),
        ({"a.csv": "instance_id,image\nx,y\n", "b.csv": "image\ny\n"}, "row 2: the row has no"),
    ],
)
def test_a_faulty_dataset_is_refused_with_its_fault(files, named, tmp_path):
    (tmp_path / "data").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(TaskError, match=named):
        TaskSet.open(tmp_path)


def test_files_whose_columns_differ_in_type_are_written_as_one(tmp_path):
    for number, note in enumerate((None, "text")):
        (tmp_path / f"{number}.parquet").write_bytes(parquet(rows.row(number, note=note)))
    with TaskSet.open(tmp_path) as tasks:
        tasks.write(tasks.ids, tmp_path / "out")
    assert pyarrow.parquet.read_table(tmp_path / "out")["note"].to_pylist() == [None, "text"]
