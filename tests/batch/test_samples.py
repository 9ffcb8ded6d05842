"""Several samples for each task: pass@k, pass rates, and choosing tasks by them."""

from itertools import combinations
from statistics import mean

import pytest

from eval_scripts.pass_rates import Rate, pass_at_k
from pool_tasks import TaskSet
from tests.batch import kit


def test_pass_at_k_is_the_mean_over_all_draws_of_the_tasks_with_k_verdicts():
    outcomes = [[1, 0, 0, 1, 0], [0, 0, 0], [1, 1], [0, 0, 0, 0, 1], []]
    estimates = pass_at_k(Rate(5, len(each), sum(each)) for each in outcomes)
    assert list(estimates) == [1, 2, 3, 4, 5]
    for k, found in estimates.items():
        chances = [mean(map(any, combinations(each, k))) for each in outcomes if len(each) >= k]
        assert found == pytest.approx((mean(chances), len(chances)))


def test_samples_give_rates_and_choose_tasks_and_an_error_is_no_failure(tmp_path, server):
    tasks = [kit.task("mixed"), kit.task("never"), kit.task("broken", log_parser="none")]
    first = [("mixed", kit.NOOP), ("never", None), ("broken", kit.FIX), ("mixed", kit.FIX)]
    more = [("mixed", kit.FIX), ("mixed", ""), ("never", ""), ("broken", kit.FIX)]
    kit.save(tmp_path / "more", [kit.prediction(*each) for each in more])
    flags = ["--predictions", tmp_path / "more", "--pass-rate", "0.1:", "--no-confirm"]
    predictions = [kit.prediction(*each) for each in first]
    done = kit.run(
        *kit.arguments(tmp_path, tasks, predictions, *flags, "--url", server.url), status=1
    )

    assert "pass@1 25.0%, pass@2 41.7%, pass@4 100.0% (1 of 2 tasks)." in done.stdout
    report = kit.report(out := tmp_path / "out")
    assert report["unresolved_ids"] == ["mixed"]
    assert report["pass_rates"] == {
        "mixed": {"samples": 4, "graded": 4, "resolved": 2, "pass_rate": 0.5},
        "never": {"samples": 2, "graded": 2, "resolved": 0, "pass_rate": 0},
        "broken": {"samples": 2, "graded": 0, "resolved": 0, "pass_rate": None},
    }
    assert sorted(each["trial"] for each in kit.results(out)) == ["eval", "eval", "eval-2"]
    assert "2 of 4 samples resolved" in (out / "report.html").read_text()
    with TaskSet.open(out / "chosen.jsonl") as chosen:
        assert chosen.ids == ("mixed",)
