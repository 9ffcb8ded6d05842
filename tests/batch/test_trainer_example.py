import json
import subprocess
import sys

import pytest

from examples import trainer
from pool_tasks import TaskSet
from tests.batch.kit import save, task
from tests.support.paths import ROOT
from tests.support.pools import clean_environment


@pytest.mark.slow
def test_the_example_runs_as_its_docstring_says(tmp_path, server):
    source = save(tmp_path / "tasks.jsonl", [task("a"), task("refused", eval_script=None)])
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / "trainer.py", source],
        env=clean_environment(SWE_ENV_SERVER_URL=server.url),
    )
    assert json.loads(output)["rewards"] == [1, 0, 1, 0]


@pytest.mark.slow
async def test_a_sample_whose_container_is_lost_is_left_out_of_the_baseline(tmp_path, pool, capsys):
    async def policy(box, task, sample):
        await trainer.toy_policy(box, task, sample)
        if sample >= 2:
            subprocess.run(["docker", "rm", "-f", box.container_id], check=True)

    with TaskSet.open(save(tmp_path / "tasks.jsonl", [task("a")])) as tasks:
        await trainer.train(pool, tasks, policy)
    printed = capsys.readouterr()
    step = json.loads(printed.out.splitlines()[-1])
    assert step["rewards"] == [1, 0, None, None]
    assert step["advantages"] == {"0": 0.5, "1": -0.5}
    assert "container_lost" in printed.err
