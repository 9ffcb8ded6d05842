"""Takes the manual's pictures of the page: `python -m tests.support.screenshots [FOLDER]`.

The episodes are real, and a script that improves with each step stands in for the model. It takes
under 2 minutes. Run it on a quiet machine, since the pictures show timings.
"""

import asyncio
import io
import itertools
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from playwright.async_api import async_playwright

from pool_client import Pool
from pool_tasks import TaskSet
from tests.batch import kit
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess

RUN, SECONDS, GROUP = "scripted-agent", 80, 4
# A function's right body, a wrong one, and how far the agent's chance is from the usual.
FUNCTIONS = {
    "sub": ("a - b", "b - a", 2),
    "mul": ("a * b", "a + b", 0),
    "mod": ("a % b", "a // b", 0),
    "power": ("a ** b", "a ^ b", -2),
}


def row(name):
    expected = eval(FUNCTIONS[name][0], {"a": 7, "b": 4})
    test = f"import calc\n\n\ndef test_{name}():\n    assert calc.{name}(7, 4) == {expected}\n"
    return kit.task(
        f"calc__{name}",
        eval_script=None,
        test_command=f"python3 -m pytest -rA test_calc.py test_{name}.py",
        test_patch=kit.edit(f"test_{name}.py", None, test),
        patch=kit.edit("calc.py", kit.CALC, solution(name, 0)),
        FAIL_TO_PASS=[f"test_{name}.py::test_{name}"],
    )


def solution(name, body, letters="ab"):
    code = f"(a, b):\n    return {FUNCTIONS[name][body]}\n".translate(str.maketrans("ab", letters))
    return f"{kit.CALC}\n\ndef {name}{code}"


async def episode(box, task, name, right):
    chance = random.Random(box.lease_id)
    for command in ("git log --oneline -3", "cat calc.py", f"grep -rn {name} --include=*.py ."):
        await asyncio.sleep(chance.uniform(0.2, 0.8))  # The model's turn.
        await box.exec(command)
    await box.write_file(
        "calc.py", solution(name, not right, "".join(chance.sample("abijkmnpqxyz", 2)))
    )
    await asyncio.sleep(chance.uniform(0.2, 0.8))
    await box.exec(f"python3 -c 'import calc; print(calc.{name}(2, 2))'")
    await box.submit(task=task)


async def train(pool, tasks, groups, began):
    for step, name in groups:
        skill = 0.2 + 0.65 * (time.monotonic() - began) / SECONDS + FUNCTIONS[name][2]
        task, tags = tasks[f"calc__{name}"], {"run": RUN, "labels": {"step": step}}
        async with pool.group(
            None, GROUP, task=task, instance_id=task.instance_id, **tags
        ) as boxes:
            await asyncio.gather(
                *(
                    episode(box, task, name, (n + 0.5) / GROUP < skill)
                    for n, box in enumerate(boxes)
                )
            )


async def shoot(browser, url, ready, height, path):
    page = await browser.new_page(viewport={"width": 1360, "height": height})
    await page.goto(url)
    await page.wait_for_selector(ready)
    picture = Image.open(io.BytesIO(await page.screenshot())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    await page.close()


async def main(url, tasks, folder):
    groups, began = ((n, name) for n in itertools.count(1) for name in FUNCTIONS), time.monotonic()
    async with Pool(url) as pool, async_playwright() as playwright:
        workers = [asyncio.create_task(train(pool, tasks, groups, began)) for _ in range(2)]
        for stopped in (await asyncio.wait(workers, timeout=SECONDS))[0]:
            stopped.result()
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        await shoot(browser, url, "#runs a", 1000, folder / "page.png")
        await shoot(browser, f"{url}/#run={RUN}", "#run-episodes a", 1320, folder / "page-run.png")
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
        wrong = {"task": "calc__mul", "outcome": "tests_failed"}
        lease = (await pool.request("GET", "/leases", params=wrong))["leases"][0]["lease_id"]
        await shoot(browser, f"{url}/#lease={lease}", ".diff", 1480, folder / "page-lease.png")


if __name__ == "__main__":
    flags = ("--max-containers-per-node", 24, "--warm-per-image", 4)
    with tempfile.TemporaryDirectory() as scratch, PoolProcess(*flags) as server:
        source = kit.save(Path(scratch, "tasks.jsonl"), map(row, FUNCTIONS))
        with TaskSet.open(source) as dataset:
            target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/images"
            asyncio.run(main(server.url, dataset, target))
