"""deploy/slurm/pool.sbatch, on a real Slurm cluster of two nodes."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rootless.account import Account
from tests.support.paths import ROOT
from tests.support.pools import clean_environment

WORKER = """
import sys
from pool_client import SyncPool

pool = SyncPool()
# Never closed, and each with a process that ignores SIGTERM.
for _ in range(2):
    lease = pool.request("POST", "/allocate", {"image": sys.argv[1]})
    job = "trap '' TERM; setsid sleep 7777 & echo ran"
    print(pool.attach(lease["lease_id"]).exec(job).output.strip(), lease["node_url"])
"""
JOBS = """
left() {{
    while [[ $(squeue -h) ]]; do sleep 0.5; done
    echo "left: [$(ls scratch; ls | grep .env$; pgrep -af 'slee[p] 7777|swe-poo[l] serve|bwra[p]')]"
}}
mkdir scratch
sbatch --wait --nodes=2 --output=first {script} {worker} && echo ended well
cat first
left
job=$(sbatch --parsable --nodes=2 --output=second {script})
until [[ -s swe-pool-$job.env ]]; do sleep 0.5; done
source "swe-pool-$job.env"
{worker}
scancel "$job"
left
cat second
"""


@pytest.mark.timeout(900)
def test_a_job_serves_from_every_node_and_leaves_nothing(root, slim_image):
    with Account(gifts=("ids",)) as account:
        worker = shlex.join([sys.executable, "-c", WORKER, account.provide(slim_image)])
        env = clean_environment(
            SWE_POOL_SCRATCH=str(account.home / "scratch"),
            SWE_POOL_ARCHIVE_DIR=str(account.archives),
            SWE_POOL_MAX_CONTAINERS_PER_NODE="1",
        )
        alone = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        cluster = ["bash", Path(__file__).with_name("slurm-cluster.sh"), account.home]
        done = subprocess.run(
            [*alone, *cluster, *account.prefix],
            input=JOBS.format(script=ROOT / "deploy/slurm/pool.sbatch", worker=worker),
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=800,
        )
    print(done.stdout)
    assert "ended well" in done.stdout
    assert [done.stdout.count(f"ran http://{node}:") for node in ("n1", "n2")] == [2, 2]
    assert done.stdout.count("left: []") == 2
