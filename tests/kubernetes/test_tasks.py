"""Tasks that need more than an image are graded, or refused by what the cluster lacks."""

import pytest

from pool_client import BadRequest, SyncPool
from tests.batch import kit
from tests.harbor.kit import OFFLINE, write_task
from tests.kubernetes.cluster import KubernetesPool

ONLINE_TESTS = "[verifier]\nnetwork_mode = 'public'\n"


@pytest.fixture(scope="module")
def pool(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    pushed = f"{OFFLINE}docker_image = '{image}'\n"
    write_task(folder / "harbor/pushed", pushed)
    write_task(folder / "harbor/dockerfile", image=image)
    write_task(folder / "harbor/online-tests", f"{pushed}{ONLINE_TESTS}")
    row = kit.task(
        "prepared",
        setup="echo 1 >/installed",
        prepare="echo 1 >/prepared",
        eval_script=kit.script("cat /installed /prepared || exit"),
    )
    rows = kit.save(folder / "rows.jsonl", [row])
    with KubernetesPool("--tasks", folder / "harbor", "--tasks", rows) as server:
        yield SyncPool(server.url, patience=0)


def test_a_prepared_task_is_prepared_for_the_agent_and_for_the_tests(pool):
    with pool.lease(instance_id="prepared") as box:
        assert box.exec("cat /installed /prepared && git apply", stdin=kit.FIX).returncode == 0
        assert box.submit(confirm=False).resolved


@pytest.mark.parametrize(("answer", "reward"), [(42, 1), (41, 0)])
def test_a_harbor_task_on_a_pushed_image_is_graded(pool, answer, reward):
    with pool.lease(instance_id="pushed") as box:
        box.exec(f"echo {answer} >answer")
        assert box.submit().reward == reward


@pytest.mark.parametrize(
    ("task", "lack"),
    [
        ("dockerfile", "cannot build an image"),
        ("online-tests", "the task's tests need another"),
    ],
)
def test_a_harbor_task_that_needs_more_is_refused_by_name(pool, task, lack):
    with pytest.raises(BadRequest, match=lack), pool.lease(instance_id=task):
        pass
