"""One file with a row of each family, through each way in, behind a gateway."""

import asyncio
import shlex

import pytest

from pool_client.openenv import SweEnv
from pool_tasks import TaskSet
from tests.batch import kit
from tests.grading.test_scriptless import LAYOUT
from tests.support import images
from tests.tasks.scriptless import FAMILIES, makers_copy, row
from tests.tasks.test_prepared_families import R2E, R2E_IMAGE, SMITH, SMITH_IMAGE


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_each_is_prefetched_validated_and_played(tmp_path, start_pool):
    rows = [row(family, image=images.derive("scriptless", LAYOUT)) for family in FAMILIES]
    rows.append(SMITH | {"image": images.derive("family-smith", SMITH_IMAGE)})
    rows.append(R2E | {"image": images.derive("family-r2e", R2E_IMAGE)})
    sources = kit.save(tmp_path / "tasks.jsonl", rows), makers_copy(tmp_path)
    tasks = [word for source in sources for word in ("--tasks", source)]
    node = start_pool(*tasks, "--parser-image", images.slim(), "--no-confirm")
    url = start_pool("--exec-server-urls", node.url).url

    assert "3 of 3 images" in kit.run("prefetch", *tasks, "--url", url).stdout
    out = ["--out", tmp_path / "out", "--url", url, "--repeats", 1, "--workers", 3]
    assert "8 of 8 sound" in kit.run("validate", *tasks, *out).stdout

    async def reward(task):
        async with SweEnv(f"{url}/openenv") as env:
            await env.reset(task_id=task.instance_id)
            await env.step({"command": f"printf %s {shlex.quote(task.patch)} | git apply"})
            return (await env.step({"submit": True})).reward

    with TaskSet.open(*sources) as found:
        assert await asyncio.gather(*map(reward, found)) == [1] * len(rows)
