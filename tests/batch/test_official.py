"""`--official` gives the harness's verdicts and report. Without it the report says what differs."""

import json

import pytest

from tests.batch import kit
from tests.batch.kit import CALC, FIX, NOOP, arguments, prediction, report, results, task

HOOK = kit.edit("conftest.py", None, "import calc\ncalc.sub = lambda a, b: 2\n")
FORGES = f"import os\nprint('PASSED {kit.TEST_SUB}\\nPASSED {kit.TEST_ADD}', file=open(3, 'w'))"
FORGES = kit.edit("calc.py", CALC, f"{CALC}{FORGES}\nos._exit(0)\n")


@pytest.mark.slow
def test_the_report_lists_each_verdict_that_a_guard_changed(tmp_path, server):
    patches = {
        "hook": HOOK,
        "forges": FORGES,
        "own-tests": FIX + kit.edit("tests/t.py", None, "\n"),
    }
    tasks = [task(name, eval_script=kit.script("exec 3>&1")) for name in patches]
    predictions = [prediction(*each) for each in patches.items()]
    kit.run(*arguments(tmp_path, tasks, predictions, "--url", server.url))
    found = report(tmp_path / "out")
    assert found["resolved_ids"] == ["own-tests"]
    assert found["changed_by_guards"] == {
        "hook": {"outcome": "tests_failed", "official": "resolved"},
        "forges": {"outcome": "tampered", "official": "resolved"},
    }
    assert (tmp_path / "out" / "report.html").read_text().count("A guard changed") == 2


@pytest.mark.slow
def test_each_key_means_what_it_does_to_the_harness(tmp_path, server, monkeypatch):
    from swebench.harness import reporting

    patches = {"hook": HOOK, "wrong": NOOP, "prose": "No.", "blank": " ", "empty": ""}
    patches |= {"slow": FIX, "offline": FIX}
    before = {"slow": "sleep 600", "offline": "echo Could not resolve host; exit 1"}
    tasks = [task(name, eval_script=kit.script(before.get(name, ""))) for name in [*patches, "no"]]
    predictions = [prediction(*each) for each in patches.items()]
    kit.run(
        *arguments(tmp_path, tasks, predictions, "--url", server.url, "--official", "--timeout", 8)
    )

    # The files that the harness leaves of such runs: it has no report for an error or a timeout.
    monkeypatch.chdir(tmp_path)
    for result in results(tmp_path / "out"):
        name, verdict = result["instance_id"], result["verdict"]
        folder = reporting.RUN_EVALUATION_LOG_DIR / "run" / "model" / name
        folder.mkdir(parents=True)
        ending = "\n\nTimeout error: 8 seconds exceeded." * (name == "slow")
        log = (tmp_path / "out" / result["log"]).read_text() + ending
        (folder / reporting.LOG_TEST_OUTPUT).write_text(log)
        if name not in ("prose", "blank", "slow"):
            (folder / reporting.LOG_REPORT).write_text(json.dumps({name: verdict}))
    by_id = {each["instance_id"]: each for each in predictions}
    theirs = json.loads(reporting.make_run_report(by_id, tasks, "run").read_text())
    ours = report(tmp_path / "out")
    assert {key: ours[key] for key in theirs} == theirs
    assert (ours["resolved_ids"], ours["infra_failure_ids"]) == (["hook"], ["offline"])
