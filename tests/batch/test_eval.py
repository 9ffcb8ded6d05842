import json
from contextlib import closing
from html.parser import HTMLParser
from types import SimpleNamespace

import docker
import pytest

from tests.batch import kit
from tests.batch.kit import BREAKS, FIX, NOOP, arguments, prediction, report, results, task
from tests.support.pools import free_port

MARKUP = "<img src=x onerror=alert(1)>[/bold]"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, server):
    """One run with a task of every kind."""
    folder = tmp_path_factory.mktemp("mixed")
    patches = {"fixed": FIX, MARKUP: NOOP, "breaks": BREAKS, "prose": "I could not.", "empty": None}
    tasks = [task(name) for name in (*patches, "unanswered", "excluded")]
    tasks[1] |= {"repo": MARKUP, "FAIL_TO_PASS": [kit.TEST_SUB, MARKUP]}
    tasks.append(task("bad-parser", log_parser="no_such_parser"))
    tasks.append(task("no-lists", FAIL_TO_PASS=None, PASS_TO_PASS=None))
    patches |= {"excluded": FIX, "bad-parser": FIX, "no-lists": NOOP}
    predictions = [prediction(*each, MARKUP) for each in patches.items()]
    more = ["--url", server.url, "--workers", 3, "--exclude", "excl*"]
    done = kit.run(*arguments(folder, tasks, predictions, *more), status=1)
    return folder / "out", done


def test_the_report_sorts_every_task_and_counts_errors_apart(mixed):
    out, done = mixed
    found = report(out)
    assert found["resolved_ids"] == ["fixed"]
    assert found["unresolved_ids"] == [MARKUP, "breaks", "no-lists", "prose"]
    assert found["empty_patch_ids"] == ["empty"]
    assert found["incomplete_ids"] == ["unanswered"]
    assert found["error_ids"] == found["infra_failure_ids"] == ["bad-parser"]
    assert found["failure_reasons"] == {"bad-parser": "bad_request"}
    counts = [found[f"{kind}_instances"] for kind in ("total", "submitted", "completed")]
    assert counts == [8, 7, 5]
    assert "1 of 6 resolved (16.7%)" in done.stdout
    assert "no_such_parser" in done.stderr


def test_the_report_has_the_keys_of_the_official_one(mixed, tmp_path):
    from swebench.harness.reporting import make_run_report

    # On a real engine it inspects every container, and fails if another test removes one.
    nothing = SimpleNamespace(list=lambda **_: [])
    client = SimpleNamespace(images=nothing, containers=nothing)
    path = make_run_report({"a": prediction("a", "")}, [], "none", client, str(tmp_path))
    official, ours = json.loads(path.read_text()), report(mixed[0])
    del ours["model_name_or_path"]
    assert {k: type(v) for k, v in ours.items()} == {k: type(v) for k, v in official.items()}
    assert ours["schema_version"] == official["schema_version"]


def test_each_task_keeps_its_tests_and_its_whole_log(mixed):
    out, _ = mixed
    breaks = next(each for each in results(out) if each["instance_id"] == "breaks")
    assert breaks["verdict"]["tests"] == {
        "FAIL_TO_PASS": {"success": [kit.TEST_SUB], "failure": []},
        "PASS_TO_PASS": {"success": [], "failure": [kit.TEST_ADD]},
    }
    log = (out / breaks["log"]).read_text()
    assert log.index("+ cd /testbed") < log.index(f"FAILED {kit.TEST_ADD}")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())


def test_the_page_shows_rates_and_failed_tests_as_text_and_loads_nothing(mixed):
    out, _ = mixed
    page = Page(out / "report.html")
    text = "|".join(page.texts)
    assert "acme/calc|1 of 5|1|20.0%" in text
    assert f"{MARKUP}|0 of 1|0.0%" in text
    assert f"Failed in PASS_TO_PASS|{kit.TEST_ADD}" in text
    assert f"Failed in FAIL_TO_PASS|{kit.TEST_SUB}|{MARKUP}" in text
    assert not page.tags & {"img", "script", "link", "iframe"}
    assert len(page.links) == 5
    assert all((out / link).is_file() for link in page.links)


def test_bad_input_stops_the_run_before_any_work(tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    predictions = [prediction("a", FIX), prediction("b", FIX)]
    done = kit.run(*arguments(tmp_path, [task("a")], predictions, "--url", nowhere), status=1)
    assert "predictions.jsonl, line 2: b is not among the tasks" in done.stderr
    assert not (tmp_path / "out").exists()


def test_refused_tasks_stop_the_run_unless_they_are_skipped(tmp_path):
    tasks = [task("a"), task("bare", eval_script=None)]
    command = arguments(tmp_path, tasks, [prediction("a", None), prediction("bare", FIX)])
    assert "--skip-refused" in kit.run(*command, status=1).stderr
    assert "Left out: bare cannot" in kit.run(*command, "--skip-refused").stderr
    assert report(tmp_path / "out")["total_instances"] == 1


def test_a_run_never_writes_over_its_predictions(tmp_path):
    tasks = kit.save(tmp_path / "tasks.jsonl", [task("a")])
    source = kit.save(tmp_path / "report.json", [prediction("a", None)])
    done = kit.run("eval", "--tasks", tasks, "--predictions", source, "--out", tmp_path, status=1)
    assert "its own input" in done.stderr
    assert json.loads(source.read_text()) == prediction("a", None)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("turn", "model"), [(0, "gold"), (1, "noop"), (2, "breaks")])
def test_the_real_predictions_get_the_official_verdicts(shared, tmp_path, turn, model):
    """The models take the tasks in turn. tests/grading has the verdict of every pair."""
    source = shared / "tasks" / "predictions.jsonl"
    rows = map(json.loads, source.read_text().splitlines())
    its_rows = [row for row in rows if row["model_name_or_path"] == model]
    expected = {row["instance_id"]: row["expected_resolved"] for row in its_rows[turn::3]}
    tasks = shared / "tasks" / "tasks.jsonl"
    with closing(docker.from_env()) as client:
        for line in tasks.read_text().splitlines():
            if not client.api.images(image := json.loads(line)["image"]):
                pytest.skip(f"needs the image {image}, which build.py beside the tasks builds")
    chosen = ["--model", model, *(f"--id={name}" for name in expected)]
    kit.run("eval", "--tasks", tasks, "--predictions", source, *chosen, "--out", tmp_path)
    verdicts = {each["instance_id"]: each["verdict"] for each in results(tmp_path)}
    assert len(expected) >= 3
    assert {name: verdict["resolved"] for name, verdict in verdicts.items()} == expected
    assert {verdict["outcome"] for verdict in verdicts.values()} <= {"resolved", "tests_failed"}
    assert report(tmp_path)["resolved_ids"] == sorted(name for name in expected if expected[name])
