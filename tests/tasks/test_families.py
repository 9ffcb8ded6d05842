import json

import pytest

from pool_tasks import TaskSet
from pool_tasks.families import read_task
from tests.tasks.rows import lines, row

BARE = {"image": ..., "log_parser": ..., "eval_type": ...}
DJANGO = row(instance_id="django__django-11099", repo="django/django", **BARE)
MONAI = row(instance_id="Project-MONAI__MONAI-1010", repo="Project-MONAI/MONAI", **BARE)


def slime(instance, data_source):
    return {"text": "The prompt", "metadata": {"instance": instance, "data_source": data_source}}


def without(fields, *names):
    return {name: value for name, value in fields.items() if name not in names}


def test_a_verified_row_with_a_script_gets_the_classic_image_and_no_parser():
    task = read_task(DJANGO)
    assert task.image == "swebench/sweb.eval.x86_64.django_1776_django-11099:latest"
    assert (task.log_parser, task.eval_type, task.refusal) == (None, "pass_and_fail", None)


def test_a_swe_gym_row_gets_its_own_image_and_the_pytest_parser():
    task = read_task(MONAI)
    assert task.image == "xingyaoww/sweb.eval.x86_64.project-monai_s_monai-1010:latest"
    assert (task.log_parser, task.refusal) == ("parse_log_pytest", None)


def test_swe_gyms_pydantic_gets_a_parser_that_needs_no_summary():
    from swebench.harness.log_parsers import PARSER_REGISTRY

    task = read_task(row(instance_id="pydantic__pydantic-8500", repo="pydantic/pydantic", **BARE))
    log = "tests/test_a.py::test_a[x] PASSED\nResults (0.52s):\n         1 passed\n"
    assert PARSER_REGISTRY[task.log_parser](log, None) == {"tests/test_a.py::test_a[x]": "PASSED"}


@pytest.mark.parametrize(
    ("data_source", "image"),
    [
        ("SumanthRH/SWE-Gym-Subset", "xingyaoww/sweb.eval.x86_64.acme_s_calc-1:latest"),
        ("SWE-BENCH", "swebench/sweb.eval.x86_64.acme_1776_calc-1:latest"),
    ],
)
@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_slimes_data_source_chooses_the_family(tmp_path, data_source, image, encode):
    wrapped = slime(encode(row(problem_statement=..., **BARE)), data_source)
    (tmp_path / "train.jsonl").write_text(lines([wrapped], sort_keys=True))
    with TaskSet.open(tmp_path / "train.jsonl") as tasks:
        task = tasks["acme__calc-1"]
        tasks.write(tasks.ids, tmp_path / "subset.jsonl")
    assert (task.image, task.problem_statement) == (image, "The prompt")
    assert task.FAIL_TO_PASS == ["test_a"]
    assert json.loads((tmp_path / "subset.jsonl").read_text()) == wrapped


@pytest.mark.parametrize(
    ("names", "image"),
    [
        ({"image": "a", "image_name": "b", "docker_image": "c"}, "a"),
        ({"image": None, "image_name": "b"}, "b"),
        ({"image": float("nan"), "image_name": "", "docker_image": "c"}, "c"),
    ],
)
def test_a_named_image_wins_over_the_familys(names, image):
    assert read_task({**MONAI, **names}).image == image


def test_fail_only_is_kept():
    assert read_task(row(eval_type="fail_only")).eval_type == "fail_only"


def test_a_row_without_lists_says_so():
    assert not read_task(row(FAIL_TO_PASS=..., PASS_TO_PASS=...)).lists_tests
    assert read_task(row(PASS_TO_PASS=...)).lists_tests


@pytest.mark.parametrize(
    ("fields", "dataset", "named"),
    [
        (without(DJANGO, "eval_script"), "princeton-nlp/SWE-bench_Lite", "bench/SWE-bench_Lite"),
        ({**DJANGO, "eval_script": None, "difficulty": "?"}, "", "SWE-bench/SWE-bench_Verified"),
        (without(MONAI, "eval_script", "test_patch"), "", "no test_patch"),
        (row(image_name="jyangballin/swesmith.x86_64.a", eval_script=..., **BARE), "", "SWE-smith"),
        (slime(row(log_parser=...), "SWE-bench/SWE-smith"), "", "SWE-smith"),
        (
            {"repo_name": "a", "commit_hash": "1f", "docker_image": "a", "parsed_commit": "{}"},
            "",
            "R2E-Gym",
        ),
        (row(image_assets='{"test_patch": [{"path": "a.png"}]}'), "", "Multimodal"),
        (row(eval_script=" \n"), "", "no eval_script"),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused_by_name(fields, dataset, named):
    task = read_task(fields, dataset=dataset)
    assert task.refusal.startswith(f"{task.instance_id} cannot be graded")
    assert named in task.refusal


@pytest.mark.parametrize(
    ("fields", "enough"),
    [
        (without(DJANGO, "eval_script"), True),
        (row(eval_script=..., test_patch=...), True),
        (row(image_assets='{"test_patch": [{"path": "a.png"}]}'), False),
        (row(image_assets={"patch": [{"path": "a.png"}]}, eval_script=...), False),
        (row(image="jyangballin/swesmith.x86_64.a", eval_script=...), False),
        (row(parsed_commit="{}", eval_script=...), False),
    ],
)
def test_a_callers_script_is_enough_only_where_nothing_else_is_lacking(fields, enough):
    task = read_task(fields)
    assert task.refusal
    assert (task.obstacle is None) is enough


@pytest.mark.parametrize("missing", [None, "", float("nan")])
def test_a_null_column_does_not_hide_the_lists_of_its_lower_case_twin(missing):
    task = read_task(row(FAIL_TO_PASS=missing, PASS_TO_PASS=missing, fail_to_pass=["a"]))
    assert task.FAIL_TO_PASS == ["a"]


def test_the_real_rows_can_all_be_graded(shared):
    with TaskSet.open(shared / "tasks" / "tasks.jsonl") as tasks:
        assert len(tasks) == 10
        assert all(task.FAIL_TO_PASS and task.log_parser and not task.refusal for task in tasks)
