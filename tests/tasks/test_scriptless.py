"""Rows that have no script: how they are told apart, and what each is refused for."""

import pytest

from pool_tasks import TaskSet
from pool_tasks.families import read_task
from tests.tasks import rows
from tests.tasks.scriptless import TEST_PATCH, makers_copy, row

CLASSIC = rows.row(repo="django/django", difficulty="?", eval_script=..., image=...)


def save(path, *found):
    path.write_text(rows.lines(found))
    return path


@pytest.mark.parametrize("dataset", ["", "SWE-bench-Live/SWE-bench-Live", "ScaleAI/SWE-bench_Pro"])
@pytest.mark.parametrize(
    ("family", "image", "rule"),
    [
        ("live", "starryzhang/sweb.eval.x86_64.a_1776_b-1:latest", "swebench_2"),
        ("multilang", "starryzhang/sweb.eval.x86_64.a_1776_b-1:latest", "live"),
        ("rebench", "swerebench/sweb.eval.x86_64.a_1776_b-1:latest", "swebench_2"),
        ("pro", "jefzda/sweap-images:acme.calc-1", "all_passed"),
    ],
)
def test_columns_count_before_the_repository_and_the_name(family, image, rule, dataset):
    task = read_task(row(family, instance_id="A__b-1", repo="conan-io/conan"), dataset=dataset)
    assert (task.image, task.verifier.rule) == (image, rule)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (row("pro"), "run_scripts/pro/run_script.sh: clone github.com/scaleapi/SWE-bench_Pro-os"),
        (row("pro", before_repo_set_cmd="make 'x"), "before_repo_set_cmd"),
        (row("v2", image_name="a"), "log_parsers.py: clone github.com/SWE-rebench/SWE-rebench-V2"),
        (row("rebench", docker_image=None), "no docker_image"),
        (row("rebench", docker_image="a", install_config='{"python": "3.9"}'), "test_cmd"),
        (row("multilang", docker_image="a/sweb.eval.win.a"), "Windows"),
        (row("live", FAIL_TO_PASS=[]), "no FAIL_TO_PASS"),
        (row("live", test_patch=None), "no test_patch"),
    ],
)
def test_a_row_is_refused_with_what_it_lacks(fields, named):
    assert named in read_task(fields).refusal


def test_a_makers_copy_is_one_more_source_and_no_id_leads_out_of_it(tmp_path):
    found = [row("pro"), row("v2", image_name="a"), row("pro", instance_id="../run_scripts/pro")]
    copy = makers_copy(tmp_path / "copy")
    (copy / "dockerfiles/run_scripts/pro").mkdir(parents=True)
    (copy / "dockerfiles/run_scripts/pro/Dockerfile").touch()
    with TaskSet.open(save(tmp_path / "rows.jsonl", *found), copy) as tasks:
        pro, v2, astray = tasks
    assert (pro.refusal, pro.environment.cwd, v2.refusal) == (None, "/app", None)
    assert pro.problem_statement == "Add sub.\n\nRequirements:\nSubtract."
    assert v2.environment.cwd == "/calc"
    assert astray.refusal


def test_pros_lists_may_mix_their_quotes():
    assert read_task(row("pro", fail_to_pass="""["it's", 'b']""")).FAIL_TO_PASS == ["it's", "b"]


def test_swe_gym_chooses_mypys_cases_by_name_and_an_install_by_version():
    cases = TEST_PATCH + "+[case testA]\n+[case test$B]\n"
    mypy = read_task(row("gym", repo="python/mypy", test_patch=cases))
    assert "-k 'testA or test$B'" in mypy.eval_script
    old, new = (read_task(row("gym", repo="iterative/dvc", version=v)) for v in ("3.3", "3.10"))
    assert "pytest<8" in old.eval_script and "pytest<8" not in new.eval_script


def test_a_classic_row_is_joined_to_its_twin_in_a_file(tmp_path):
    files = save(tmp_path / "old.jsonl", CLASSIC), save(tmp_path / "new.jsonl", rows.row())
    with TaskSet.open(*files) as tasks:
        assert [task.eval_script for task in tasks] == ["pytest\n"]


def test_a_classic_row_is_joined_to_its_twin_by_the_datasets_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A file of that name stands in for the Hub.
    (tmp_path / "SWE-bench").mkdir()
    save(tmp_path / "SWE-bench/SWE-bench_Verified", rows.row())
    alone = CLASSIC | {"instance_id": "alone"}
    with TaskSet.open(save(tmp_path / "old.jsonl", CLASSIC, alone)) as tasks:
        joined, refused = tasks
    assert (joined.image, joined.eval_script, joined.refusal) == ("acme/calc:1", "pytest\n", None)
    assert "SWE-bench/SWE-bench_Verified" in refused.refusal


def test_multilangs_reports_are_removed_before_the_tests():
    script = read_task(row("multilang", print_cmds=["cat out/*.json | sort"])).eval_script
    assert script.index("rm -f --  out/*.json\n") < script.index("export BUILT")


def test_a_pro_row_with_a_script_keeps_its_folder():
    assert read_task(row("pro", eval_script="pytest")).environment.cwd == "/app"
