"""A whole pool on the cluster, through the client."""

import asyncio
import json

import httpx
import pytest

from pool_client import BadRequest, ContainerLost, ImageNotFound, Outcome, Pool, PoolFull
from tests.kubernetes import cluster
from tests.kubernetes.cluster import KubernetesPool, kubectl
from tests.support import images
from tests.support.waiting import eventually

TASK = "sympy__sympy-23950"
A_LATER_FIX = """
RUN cd /testbed && git switch -qc later && echo fixed >calc.py && git commit -qam fix \\
    && git rev-parse HEAD >/fix && git switch -q main
"""
A_SERVER = """
RUN mkdir /site && touch /site/health
CMD echo "$GREETING" >/site/page && exec python3 -m http.server 8000 --directory /site
"""


@pytest.fixture
def start_pool(image, cleanup):
    return lambda *flags: cleanup.enter_context(KubernetesPool(*flags))


@pytest.fixture(scope="module")
def server(image):
    with KubernetesPool() as process:
        yield process


@pytest.fixture
def pool(server):
    return Pool(server.url, patience=0)


def rows(path):
    found = map(json.loads, path.read_text().splitlines())
    return [row for row in found if row["instance_id"] == TASK]


async def is_lost(box):
    try:
        await box.heartbeat()
    except ContainerLost:
        return True
    return False


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_a_real_task_gets_the_official_verdicts(shared, start_pool):
    (task,) = rows(shared / "tasks/tasks.jsonl")
    image = cluster.load(task["image"])
    pool = Pool(start_pool("--tasks", shared / "tasks/tasks.jsonl").url)
    predictions = rows(shared / "tasks/predictions.jsonl")
    assert {row["expected_resolved"] for row in predictions} == {True, False}
    for prediction in predictions:
        async with pool.lease(image, instance_id=TASK) as box:
            assert (await box.exec("git apply", stdin=prediction["model_patch"])).returncode == 0
            verdict = await box.submit()
        assert (verdict.graded_by, verdict.resolved) == ("tests", prediction["expected_resolved"])


async def test_a_lease_outlives_a_killed_server_and_a_warm_pod_does_not_leak(start_pool, image):
    server = start_pool()
    pool = Pool(server.url)
    async with pool.lease(image) as box:
        await box.exec("echo kept >note; sleep 600 & echo $! >/tmp/job")
        await pool.prewarm(image)
        assert len(server.containers()) == 2

        await asyncio.to_thread(server.restart)

        assert (await box.exec("cat note; kill -0 $(</tmp/job) && echo on")).output == "kept\non\n"
        assert "+kept" in await box.diff()
        await eventually(lambda: server.containers() == [box.container_id])
    await eventually(lambda: not server.containers())


@pytest.mark.slow
async def test_a_deleted_pod_is_a_lost_lease_and_frees_its_slot(start_pool, image):
    server = start_pool("--max-containers-per-node", "1")
    pool = Pool(server.url, patience=0)
    async with pool.lease(image) as box:
        running = asyncio.create_task(box.exec("touch /began; sleep 600"))
        await eventually(lambda: _has(box, "/began"))
        kubectl("delete", "pod", server.pod_of(box), "--wait=false")
        with pytest.raises(ContainerLost):
            await running
        assert await is_lost(box)
        async with pool.lease(image, wait=60) as another:
            assert (await another.exec("echo on")).output == "on\n"


async def _has(box, path):
    return (await box.exec(f"test -e {path}")).returncode == 0


async def test_an_evicted_lease_is_lost_and_says_why(server, pool, image):
    async with pool.lease(image) as box:
        cluster.evict(server.pod_of(box))
        await eventually(lambda: is_lost(box))
        with pytest.raises(ContainerLost, match="evicted"):
            await box.exec("true")


@pytest.mark.slow
async def test_evictions_under_an_evaluation_are_never_its_verdict(start_pool, image):
    server = start_pool()
    script = "touch /began; until [[ -e /go ]]; do sleep 0.1; done"
    grading = asyncio.create_task(
        Pool(server.url).evaluate("", script, image=image, allow_empty_patch=True)
    )

    def grading_pod():
        for pod in server.pods():
            name = pod["metadata"]["name"]
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
                return name if "began" in kubectl("exec", name, "--", "ls", "/") else None
        return None

    for _ in range(2):
        cluster.evict(await eventually(grading_pod))
    kubectl("exec", await eventually(grading_pod), "--", "touch", "/go")
    assert (await grading).outcome == Outcome.RESOLVED


@pytest.mark.slow
async def test_a_warm_pod_becomes_the_next_lease(start_pool, image):
    server = start_pool()
    pool = Pool(server.url)
    assert await pool.prewarm(image, 2) == 2
    warm = server.containers()
    async with pool.lease(image) as box:
        assert box.container_id in warm


@pytest.mark.slow
async def test_setup_runs_in_each_pod_and_is_no_part_of_the_diff(pool, image):
    async with pool.group(image, 2, setup="echo $HOSTNAME >/testbed/made") as boxes:
        for box in boxes:
            assert (await box.exec("[[ $(<made) == $HOSTNAME ]]")).returncode == 0
            assert await box.diff() == ""


async def test_a_lease_counts_its_own_cores_and_forfeits_at_its_disk_limit(pool, image):
    async with pool.lease(image, cpus=1, disk="32m") as box:
        assert (await box.exec("python3 -c 'import os; print(os.cpu_count())'")).output == "1\n"
        filled = await box.exec("head -c 64M /dev/zero >/tmp/big; sleep 170", timeout=170)
        assert (filled.returncode, filled.out_of_disk) == (126, True)
        assert (await box.submit("grep sub calc.py")).outcome == Outcome.FORFEITED


@pytest.mark.slow
async def test_a_lease_that_passes_its_disk_limit_while_idle_forfeits_too(pool, image):
    async with pool.lease(image, disk="32m") as box:
        await box.exec("head -c 64M /dev/zero >/tmp/big")
        await eventually(lambda: "Failed" in kubectl("get", "pods", "--output=jsonpath={..phase}"))
        assert (await box.exec("true")).out_of_disk
        assert (await box.submit("grep sub calc.py")).outcome == Outcome.FORFEITED


async def test_hide_future_runs_in_the_pod(pool):
    image = cluster.load(images.derive("kubernetes-future", A_LATER_FIX))
    for hidden in (False, True):
        async with pool.lease(image, hide_future=hidden) as box:
            shown = await box.exec("git show $(</fix)")
            assert ("+fixed" in shown.output) is not hidden


async def test_fork_is_refused_by_name_and_the_lease_lives(pool, image):
    async with pool.lease(image) as box:
        with pytest.raises(BadRequest, match="fork"):
            async with box.fork(1):
                pass
        assert (await box.exec("true")).returncode == 0


@pytest.mark.slow
async def test_refusals_reach_the_caller_typed_and_leave_no_pod(start_pool, image):
    server = start_pool("--kube-node-selector", "gpu=none", "--kube-schedule-timeout", "3")
    pool = Pool(server.url, patience=0)
    with pytest.raises(PoolFull, match="selector"):
        await pool.request("POST", "/allocate", {"image": image, "wait": 1})
    await eventually(lambda: not server.containers())
    with cluster.applied("ResourceQuota", {"hard": {"pods": "0"}}):
        await eventually(lambda: "used" in kubectl("get", "resourcequota", "--output=yaml"))
        with pytest.raises(PoolFull, match="quota"):
            await pool.request("POST", "/allocate", {"image": image, "wait": 1})


@pytest.mark.slow
async def test_a_missing_image_is_not_found_and_leaves_no_pod(start_pool):
    server = start_pool()
    with pytest.raises(ImageNotFound, match="localhost/absent"):
        async with Pool(server.url).lease("localhost/absent"):
            pass
    await eventually(lambda: not server.containers())


@pytest.mark.slow
async def test_a_hosted_environment_answers_at_its_url(pool):
    image = cluster.load(images.derive("kubernetes-server", A_SERVER))
    async with (
        pool.lease(image, port=8000, env={"GREETING": "$$ $(HOME)"}) as box,
        httpx.AsyncClient(trust_env=False, timeout=60) as http,
    ):
        assert (await http.get(f"{box.url.rstrip('/')}/page")).text == "$$ $(HOME)\n"
        await box.write_file("/site/page", "changed\n")
        assert (await http.get(f"{box.url.rstrip('/')}/page")).text == "changed\n"
