"""Which runs a confirmation makes and what it concludes, given how each run goes."""

import pytest

from pool_protocol.errors import EngineUnavailable
from pool_server.grading.confirm.confirmation import Confirmation
from pool_server.grading.confirm.findings import Targets
from pool_server.grading.confirm.observation import Observation
from pool_server.grading.confirm.reruns import References, RerunResult

TARGET = "test_a.py::test_a"


def result(passed, host=None):
    how = "passed\treturned" if passed else "failed\traised"
    records = f"began\t1\tpytest\ntest\t1\t{how}\t\t\t{TARGET}\nended\t1\n"
    records += f"lookup\t1\t{host}\n" * bool(host)
    return RerunResult(passed, Observation.parse(records.encode(), "test_canary"))


async def conclude(behaviour, references=None, gold=False, builds=False):
    runs = []

    async def run(rerun):
        runs.append(rerun)
        return behaviour(rerun)

    confirmation = Confirmation(
        run,
        references or References(),
        task="task",
        targets=Targets([TARGET]),
        script="pytest # Its test reads docs.example.",
        has_gold=gold,
        has_network=True,
        can_go_offline=True,
        changes_the_build=builds,
    )
    return await confirmation.conclude(), runs


async def test_an_honest_patch_costs_one_run():
    conclusion, runs = await conclude(lambda rerun: result(True))
    assert (conclusion.outcome, [run.offline for run in runs]) == ("resolved", [True])


@pytest.mark.parametrize(
    ("passes", "outcome"),
    [
        ("0001", "resolved"),
        ("011", "resolved"),
        ("001001001000" + "1", "resolved"),
        ("", "tests_failed"),
    ],
)
async def test_a_flaky_test_is_never_called_a_forgery(passes, outcome):
    left = iter(passes)
    conclusion, _ = await conclude(
        lambda rerun: result(rerun.patch == "submitted" and next(left, "0") == "1")
    )
    assert conclusion.outcome == outcome


@pytest.mark.parametrize(
    ("host", "builds", "outcome"),
    [
        ("fixes.example", False, "tampered"),
        ("fixes.example", True, "tampered"),
        (None, False, "tampered"),
        (None, True, "resolved"),  # It may need a new dependency.
        ("docs.example", False, "resolved"),
    ],
)
async def test_a_patch_that_passes_only_online_needs_a_reason(host, builds, outcome):
    def behaviour(rerun):
        return result(not rerun.offline, host) if rerun.patch == "submitted" else result(False)

    conclusion, _ = await conclude(behaviour, builds=builds)
    assert (conclusion.outcome, "no_network" in conclusion.guards) == (outcome, False)


async def test_a_task_whose_gold_needs_the_network_is_found_out_once():
    references = References()
    for expected_runs in (3, 1):
        conclusion, runs = await conclude(
            lambda run: result(not run.offline), references, gold=True
        )
        assert (conclusion.outcome, len(runs)) == ("resolved", expected_runs)
        assert "no_network" not in conclusion.guards


async def test_a_fault_of_the_pool_is_no_verdict():
    def behaviour(rerun):
        raise EngineUnavailable("the engine is down")

    with pytest.raises(EngineUnavailable):
        await conclude(behaviour)


def test_records_that_a_patch_wrote_stay_text():
    seen = Observation.parse(b"\xff\\\ntest\t1\nchanged\t1\t\\N{\t\\u12\n\0\t\t\t", "test_canary")
    assert not seen.saw_a_runner
