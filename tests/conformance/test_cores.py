"""A lease sees as many cores as it may use."""

import os

import pytest

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="needs more cores than a lease has")
COUNTS = """env -i nproc
python3 -c 'import os; print(len(os.sched_getaffinity(0)))'
echo "$OMP_NUM_THREADS $GOMAXPROCS $PYTHON_CPU_COUNT $PYTEST_XDIST_AUTO_NUM_WORKERS"
"""


def test_commands_and_eval_scripts_see_only_the_cores_of_their_lease(pool, image):
    with pool.lease(image, cpus=0.9) as box:
        assert box.exec(COUNTS).output.split() == ["1"] * 6
        assert box.exec("echo $OMP_NUM_THREADS", env={"OMP_NUM_THREADS": "3"}).output == "3\n"
        verdict = box.evaluate("", COUNTS, allow_empty_patch=True, confirm=False)
        assert verdict.output.split() == ["1"] * 6
