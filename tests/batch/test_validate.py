import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from eval_scripts.jobs import Failure, Job
from eval_scripts.validation import explain, judge
from pool_protocol.wire import Verdict
from tests.batch import kit
from tests.batch.kit import NOOP, TEST_ADD, Gate, report, results, save, script, task


@pytest.fixture
def empty_registry():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.dumps({"errors": [{"code": "MANIFEST_UNKNOWN", "message": "not found"}]})
            self.send_response(200 if self.path == "/v2/" else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as registry:
        threading.Thread(target=registry.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{registry.server_port}"
        registry.shutdown()


@pytest.mark.slow
def test_planted_tasks_are_sorted_and_the_sound_ones_written_as_they_came(
    tmp_path, server, empty_registry
):
    gate, out = Gate(), tmp_path / "out"
    only_with_the_fix = f"if grep -q sub calc.py; then {gate.line}; fi"
    tasks = [
        task("flaky", eval_script=script(only_with_the_fix)),
        task("sound", notes="kept"),
        task("gold_fails", patch=NOOP),
        task("passes_unfixed", FAIL_TO_PASS=[TEST_ADD]),
        task("image_missing", image=f"{empty_registry}/missing:1"),
    ]
    rows = [{"text": "", "metadata": {"instance": t, "data_source": "swe-gym"}} for t in tasks]
    command = ["validate", "--tasks", save(tmp_path / "train.jsonl", rows), "--out", out]
    command += ["--url", server.url, "--workers", 4, "--no-confirm"]
    with kit.start(*command, "--repeats", 2) as process:
        gate.open(gate.arrival())
        gate.open(gate.arrival(), "sed -i s/-/+/ calc.py")
        done = kit.finish(process)
    sorted_tasks = {each["instance_id"]: [each["instance_id"]] for each in tasks}
    expected = {"version": 1, "repeats": 2, "error": [], "not_run": [], **sorted_tasks}
    found = report(out, "validation.json")
    findings = found.pop("findings")
    assert found == expected
    assert findings["gold_fails"] == [f"the gold patch gives tests_failed: {kit.TEST_SUB}"]
    assert findings["passes_unfixed"] == [f"in FAIL_TO_PASS, but passing with no patch: {TEST_ADD}"]
    assert f"gold_fails: {findings['gold_fails'][0]}" in done.stdout
    assert json.loads((out / "sound.jsonl").read_text()) == rows[1]
    assert "1 of 5 sound" in done.stdout
    assert "passes unfixed" in (out / "report.html").read_text()


@pytest.mark.slow
def test_a_later_run_with_more_repeats_adds_only_the_new_trials(tmp_path, server):
    tasks, out = save(tmp_path / "tasks.jsonl", [task("a"), task("b")]), tmp_path / "out"
    command = ["validate", "--tasks", tasks, "--out", out, "--url", server.url, "--id", "a"]
    kit.run(*command, "--repeats", 1)
    assert "1 of 1 sound" in kit.run(*command, "--repeats", 2).stdout
    assert sorted(each["trial"] for each in results(out)[2:]) == ["gold-2", "unfixed-2"]


def test_a_run_never_writes_over_its_own_input(tmp_path):
    source = save(tmp_path / "sound.jsonl", [task("a")])
    done = kit.run("validate", "--tasks", source, "--out", tmp_path, status=1)
    assert "its own input" in done.stderr
    assert json.loads(source.read_text()) == task("a")


def result(code):
    """`+` is resolved, letters are failed tests, `!code` is an error and `?` is not yet run."""
    job = Job("task", "trial", "fingerprint", "image")
    if code == "?":
        return None
    if code.startswith("!"):
        return job.result(failure=Failure(code=code[1:], message=""))
    failed = {"success": [], "failure": list(code.strip("+"))}
    verdict = Verdict(
        resolved=code == "+",
        outcome="resolved" if code == "+" else "tests_failed",
        graded_by="tests",
        returncode=0,
        evaluation_id="",
        tests={"FAIL_TO_PASS": failed, "PASS_TO_PASS": failed},
    )
    return job.result(verdict)


@pytest.mark.parametrize(
    ("gold", "unfixed", "fitness"),
    [
        ("+ +", "ab ba", "sound"),
        ("a b", "+ +", "gold_fails"),
        ("+ +", "+ +", "passes_unfixed"),
        ("+ a", "a a", "flaky"),
        ("+ +", "a +", "flaky"),
        ("+ +", "a ab", "flaky"),
        ("+ +", "a !container_lost", "error"),
        ("!internal !internal", "a a", "error"),
        ("!registry_unavailable ?", "? ?", "image_missing"),
        ("+ +", "a ?", "not_run"),
    ],
)
def test_a_task_is_sound_only_when_every_run_says_so(gold, unfixed, fitness):
    assert judge([*map(result, gold.split())], [*map(result, unfixed.split())]) == fitness


def test_tests_on_the_wrong_list_are_named():
    lists = {
        "FAIL_TO_PASS": {"success": ["passes"], "failure": ["fails"]},
        "PASS_TO_PASS": {"success": ["stays"], "failure": [f"t{n}" for n in range(12)]},
    }
    fields = {"graded_by": "tests", "returncode": 1, "evaluation_id": "e", "tests": lists}
    unfixed = Verdict(resolved=False, outcome="tests_failed", **fields)
    passing, failing = explain([], [unfixed, unfixed])
    assert passing.endswith(": passes") and failing.endswith("t8, t9 and 2 more")
