"""Usage: SANDBOX TASKS AT_ONCE, in a folder that has compose.yaml."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

from benchmarks.frameworks.work import solve
from tests.harbor.kit import TESTS


@solver
def scripted():
    async def act(state, generate):
        await solve(lambda command: sandbox().exec(["bash", "-c", command]))
        return state

    return act


@scorer(metrics=[mean()])
def by_pytest():
    async def score(state, target):
        await sandbox().write_file("test_outputs.py", TESTS)
        ran = await sandbox().exec(["python3", "-m", "pytest", "test_outputs.py"])
        return Score(value=int(ran.success))

    return score


backend, count, at_once = sys.argv[1], *map(int, sys.argv[2:])
samples = [Sample(input="Write the answer.") for _ in range(count)]
task = Task(samples, solver=scripted(), scorer=by_pytest(), sandbox=(backend, "compose.yaml"))
(log,) = eval(task, model="none", max_samples=at_once, max_sandboxes=at_once, display="none")
assert log.results and log.results.scores[0].metrics["mean"].value == 1, log.error
