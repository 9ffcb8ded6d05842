"""Predictions, filters and the output folder: all that is settled before a pool is needed."""

import json
from contextlib import closing

import pytest

from eval_scripts.evaluation import Evaluation
from eval_scripts.jobs import Failure, GradingOptions, Job
from eval_scripts.out_folder import OutFolder
from eval_scripts.predictions import GoldPatches, Predictions
from eval_scripts.selection import Selection
from eval_scripts.validation import Validation
from pool_protocol.wire import Verdict
from pool_tasks import TaskError, TaskSet
from tests.batch.kit import prediction, save
from tests.tasks.rows import LAYOUTS, row

A, B, C = "acme__calc-1", "acme__calc-2", "acme__calc-12"
VERDICT = Verdict(
    resolved=True, outcome="resolved", graded_by="tests", returncode=0, evaluation_id="e"
)


@pytest.fixture
def tasks(tmp_path):
    with TaskSet.open(save(tmp_path / "tasks.jsonl", [row(1), row(2), row(12)])) as opened:
        yield opened


@pytest.fixture
def read(tmp_path, tasks):
    def read(rows, layout="lines", selection=None, **options):
        (tmp_path / "p").write_bytes(LAYOUTS[layout](rows))
        found = Predictions([tmp_path / "p"], tasks, selection or Selection(), **options)
        with closing(found):
            return {name: found.patch(name) for name in tasks.ids if found.count(name)}

    return read


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_form_of_predictions_gives_the_same_patches(read, layout):
    assert read([prediction(A, "é\r\n"), prediction(B, None)], layout) == {A: "é\r\n", B: ""}


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (prediction("other", "x"), "other is not among the tasks"),
        (prediction(A, "y", "second"), "Choose one with --model"),
        (prediction(B, ["x"]), "model_patch must be text"),
        ({"instance_id": B, "patch": "x"}, "has no model_patch"),
        ({"model_patch": "x"}, "no instance_id"),
    ],
)
def test_a_bad_prediction_is_named_with_its_file_and_line(read, tmp_path, bad, problem):
    with pytest.raises(TaskError, match=problem) as caught:
        read([prediction(A, "x"), bad])
    assert str(caught.value).startswith(f"{tmp_path / 'p'}, line 2: ")


def test_one_model_can_be_chosen_from_a_file_of_several(read):
    rows = [prediction(A, "x", "first"), prediction(A, "y", "second")]
    assert read(rows, model="second") == {A: "y"}
    with pytest.raises(TaskError, match="Its models: 'first', 'second'"):
        read(rows, model="third")


def test_an_unknown_id_is_left_out_only_when_asked(read):
    rows = [prediction(A, "x"), prediction("other", "y")]
    assert read(rows, skip_unknown=True) == read(rows, selection=Selection([A])) == {A: "x"}


@pytest.mark.parametrize(
    ("include", "exclude", "chosen"),
    [
        ([], [], [A, B, C]),
        ([A], [], [A]),
        ([f"{C}, {A}", B], [], [A, B, C]),
        ([f"{A}\r\n{B}\r\n"], [], [A, B]),
        (["*-1*"], [], [A, C]),
        (["acme__*"], ["*2"], [A]),
    ],
)
def test_filters_choose_by_id_or_glob(tasks, include, exclude, chosen):
    assert Selection(include, exclude).choose(tasks) == chosen


@pytest.mark.parametrize(("include", "problem"), [([A, "typo"], "--id typo"), ([""], "no task")])
def test_a_filter_that_matches_nothing_is_refused(tasks, include, problem):
    with pytest.raises(TaskError, match=problem):
        Selection(include).choose(tasks)


@pytest.mark.parametrize(
    ("change", "problem"), [({"eval_script": ...}, "no eval_script"), ({"patch": ""}, "no gold")]
)
def test_a_task_that_cannot_be_run_is_named_unless_it_is_left_out(tmp_path, change, problem):
    with TaskSet.open(save(tmp_path / "t.jsonl", [row(1), row(2, **change)])) as tasks:
        for make in (
            lambda ids: Evaluation(tasks, ids, GoldPatches(tasks), GradingOptions()),
            lambda ids: Validation(tasks, ids, 1, GradingOptions()),
        ):
            with pytest.raises(TaskError, match=f"t.jsonl, line 2: {B}.*{problem}"):
                make(tasks.ids)
            assert make([A]).jobs


def test_whatever_can_change_a_verdict_changes_the_job_and_nothing_else_does(tmp_path):
    def job(options=None, **changes):
        with TaskSet.open(save(tmp_path / "t.jsonl", [row(1, **changes)])) as tasks:
            grading = GradingOptions(**options or {})
            return Evaluation(tasks, tasks.ids, GoldPatches(tasks), grading).jobs[0]

    rows = {"patch": "x", "image": "x", "eval_script": "x", "log_parser": "x", "repo": "x"}
    rows |= {"FAIL_TO_PASS": ["x"], "PASS_TO_PASS": [], "eval_type": "fail_only"}
    options = {"timeout": 9, "protect_tests": True, "network": "none", "memory": 9, "cpus": 1}
    jobs = [job(), *(job(**{k: v}) for k, v in rows.items())]
    jobs += [job({k: v}) for k, v in {**options, "cwd": "/x"}.items()]
    assert len({each.fingerprint for each in jobs}) == len(jobs)
    assert job(problem_statement="x", FAIL_TO_PASS='["test_a"]') == job()


def job_of(name):
    return Job(name, "eval", "f" * 32, "image")


def test_a_journal_cut_at_any_byte_keeps_every_whole_result_and_takes_more(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    with OutFolder(tmp_path, "eval") as out:
        for name in "aé":
            out.record(job_of(name).result(VERDICT), None)
    whole = (tmp_path / "results.jsonl").read_bytes()
    for size in range(len(whole) + 1):
        (tmp_path / "results.jsonl").write_bytes(whole[:size])
        with OutFolder(tmp_path, "eval") as out:
            out.record(job_of("z").result(VERDICT), None)
        kept = "aé"[: max(0, whole[:size].count(b"\n") - 1)] + "z"
        with OutFolder(tmp_path, "eval") as out:
            assert [name for name in "aéz" if out.has_verdict(job_of(name))] == list(kept)
            assert [out.result(job_of(name)).instance_id for name in kept] == list(kept)


def test_an_error_is_kept_but_is_no_verdict(tmp_path):
    with OutFolder(tmp_path, "eval") as out:
        out.record(job_of("a").result(failure=Failure(code="internal", message="m")), None)
    with OutFolder(tmp_path, "eval") as out:
        assert out.result(job_of("a")).failure.code == "internal"
        assert not out.has_verdict(job_of("a"))


HEADER = {"format": "swe-pool-results", "version": 1, "command": "eval"}


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([{**HEADER, "version": 2}], "has format 2"),
        ([{**HEADER, "command": "validate"}], "swe-pool validate"),
        ([{"mine": 1}], "not written by swe-pool"),
        ([HEADER, {"instance_id": "a"}], "line 2: not a result"),
    ],
)
def test_a_journal_that_is_not_ours_to_use_is_left_as_it_is(tmp_path, rows, problem):
    journal = save(tmp_path / "results.jsonl", rows)
    with pytest.raises(TaskError, match=problem):
        OutFolder(tmp_path, "eval")
    assert list(map(json.loads, journal.read_text().splitlines())) == rows


def test_an_out_that_is_a_file_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(TaskError, match="cannot write to"):
        OutFolder(tmp_path / "out", "eval")


def test_every_id_gets_a_log_of_its_own_inside_the_folder(tmp_path):
    names = ["../../up", "..", "/etc/x", "a/b", "a_b", "a b", "é" * 250, "é" * 249]
    with OutFolder(tmp_path / "out", "eval") as out:
        for name in names:
            out.record(job_of(name).result(VERDICT), name)
    logs = (tmp_path / "out" / "logs").glob("*/*.log")
    assert sorted(log.read_text() for log in logs) == sorted(names)
