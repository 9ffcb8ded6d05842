"""`swe-pool eval` when it, or its pool, is stopped half way."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import docker
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from tenacity import wait_none

from eval_scripts.evaluation import Evaluation
from eval_scripts.jobs import GradingOptions
from eval_scripts.out_folder import OutFolder
from eval_scripts.predictions import GoldPatches
from eval_scripts.runner import Runner
from pool_client import Pool
from pool_protocol import errors
from pool_tasks import TaskSet
from tests.batch import kit
from tests.batch.kit import FIX, NOOP, Gate, arguments, prediction, report, results, script, task
from tests.support.pools import POOL_LABEL, free_port
from tests.support.waiting import eventually, wait_until


def test_a_pool_that_is_not_there_is_named_and_fails_no_patch(tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    done = kit.run(*arguments(tmp_path, [task("a")], None, "--url", f"http://{nowhere}"), status=1)
    assert nowhere in done.stderr
    assert report(tmp_path / "out")["incomplete_ids"] == ["a"]


@pytest.mark.slow
def test_a_killed_run_resumes_and_grades_again_only_what_changed(tmp_path, server):
    gate, out = Gate(), tmp_path / "out"
    tasks = [task("kept"), task("changed"), task("slow", eval_script=script(gate.line))]
    patches = [prediction("kept", FIX), prediction("changed", NOOP), prediction("slow", FIX)]

    def command(url=server.url):
        return arguments(tmp_path, tasks, patches, "--url", url, "--workers", 3)

    with kit.start(*command()):
        orphan = gate.arrival()
        wait_until(lambda: len(results(out)) == 2)
        assert "another run is writing" in kit.run(*command(), status=1).stderr
    with suppress(subprocess.CalledProcessError):  # The pool may have ended it already.
        gate.open(orphan, "exit")
    with (out / "results.jsonl").open("a") as journal:
        journal.write('{"instance_id": "slow", "tri')

    tasks[2], patches[1] = task("slow"), prediction("changed", FIX)
    kit.run(*command())
    graded = sorted(each["instance_id"] for each in results(out))
    assert graded == ["changed", "changed", "kept", "slow"]
    assert report(out)["resolved_ids"] == ["changed", "kept", "slow"]
    assert "3 of 3 resolved" in kit.run(*command(f"http://127.0.0.1:{free_port()}")).stdout


@pytest.mark.slow
def test_ctrl_c_on_a_terminal_reports_what_is_done_and_removes_its_own_pool(tmp_path):
    gate, out = Gate(), tmp_path / "out"
    tasks = [task("quick"), task("slow", eval_script=script(gate.line))]
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def shows(text):
        with suppress(OSError):
            shown.extend(os.read(screen, 1 << 16))
        return text.encode() in shown

    command = arguments(tmp_path, tasks, None, "--workers", 2)
    with (
        os.fdopen(screen, "rb"),
        os.fdopen(terminal, "wb"),
        kit.start(*command, stderr=terminal, env={"TERM": "xterm"}) as process,
    ):
        wait_until(lambda: shows("1 resolved") and shows("━"), 120)
        name = gate.arrival()["Labels"][POOL_LABEL]
        process.send_signal(signal.SIGINT)
        wait_until(lambda: shows("Interrupted"))
        assert process.wait(60) == 130
        assert not shows("Traceback")
    assert (report(out)["resolved_ids"], report(out)["incomplete_ids"]) == (["quick"], ["slow"])
    with closing(docker.from_env()) as client:
        assert not client.api.containers(all=True, filters={"label": f"{POOL_LABEL}={name}"})


@pytest.mark.slow
def test_a_job_finds_its_container_warm_and_outlives_a_restart_of_the_pool(tmp_path, start_pool):
    gate, pool = Gate(), start_pool("--no-confirm")
    tasks = [task(name, eval_script=script(gate.line)) for name in ("first", "second")]
    with kit.start(*arguments(tmp_path, tasks, None, "--url", pool.url, "--workers", 1)) as process:
        first = gate.arrival()
        warm = wait_until(lambda: set(pool.containers()) - {first["Id"]})
        gate.open(first)
        assert gate.arrival()["Id"] in warm
        pool.restart()
        gate.open(gate.arrival())
        kit.finish(process)
    assert report(tmp_path / "out")["resolved_ids"] == ["first", "second"]


@pytest.mark.slow
def test_a_pool_that_dies_for_good_stops_the_run_and_fails_no_patch(tmp_path, start_pool):
    gate, pool = Gate(), start_pool()
    tasks = [task("running", eval_script=script(gate.line)), task("waiting")]
    more = ["--url", pool.url, "--workers", 1, "--patience", 0]
    with kit.start(*arguments(tmp_path, tasks, None, *more)) as process:
        gate.arrival()
        pool.kill()
        kit.finish(process, status=1)
    found = report(tmp_path / "out")
    assert (found["error_ids"], found["incomplete_ids"]) == (["running"], ["waiting"])
    assert found["unresolved_ids"] == []


@pytest.fixture
async def faulty(tmp_path, monkeypatch):
    """A runner of two jobs on a stand-in pool that answers /evaluate with planned errors."""
    monkeypatch.setattr("eval_scripts.runner.wait_random_exponential", lambda max: wait_none())
    state = SimpleNamespace(errors=[], calls=0, results=[])

    async def evaluate(_):
        state.calls += 1
        if state.errors:
            error = state.errors.pop(0)("planned")
            return web.json_response(error.to_wire(), status=error.status)
        verdict = {"resolved": True, "outcome": "resolved", "graded_by": "tests", "returncode": 0}
        return web.json_response({"ok": True, "evaluation_id": "e", "output": "tail", **verdict})

    app = web.Application()
    app.router.add_post("/evaluate", evaluate)
    source = tmp_path / "tasks.jsonl"
    source.write_text(json.dumps([task("a"), task("b")]))
    with TaskSet.open(source) as tasks, OutFolder(tmp_path, "eval") as out:
        batch = Evaluation(tasks, tasks.ids, GoldPatches(tasks), GradingOptions())
        async with Server(app) as server, Pool(str(server.make_url("")), patience=0) as pool:
            options = {"workers": 1, "retries": 2, "on_result": state.results.append}
            state.run = lambda: Runner(pool, batch.plan, out, run="faults", **options).run(
                batch.jobs
            )
            yield state


@pytest.mark.parametrize(
    ("planned", "calls", "codes"),
    [
        ([errors.ContainerLost, errors.OutcomeUnknown], 4, [None, None]),
        ([errors.PoolError] * 3, 4, ["internal", None]),
        ([errors.BadRequest], 2, ["bad_request", None]),
        ([errors.ImageNotFound], 1, ["image_not_found"] * 2),
    ],
)
async def test_only_errors_that_may_pass_are_retried(faulty, planned, calls, codes):
    faulty.errors = list(planned)
    await faulty.run()
    assert [result.failure and result.failure.code for result in faulty.results] == codes
    assert faulty.calls == calls


async def test_a_wrong_token_stops_the_run_at_the_first_job(faulty):
    faulty.errors = [errors.Unauthorized] * 9
    with pytest.raises(errors.Unauthorized):
        await faulty.run()
    assert faulty.calls == 1


async def test_a_log_that_cannot_be_fetched_costs_no_verdict(faulty, tmp_path):
    await faulty.run()
    assert faulty.results[0].verdict.resolved
    assert (tmp_path / faulty.results[0].log).read_text().endswith("its end.]\ntail")


async def test_a_verdict_that_waits_for_a_thread_outlives_an_interrupt(
    faulty, tmp_path, monkeypatch
):
    loop, threads, freed = asyncio.get_running_loop(), ThreadPoolExecutor(1), threading.Event()
    loop.set_default_executor(threads)

    async def interrupt_with_every_thread_busy(*_):
        threads.submit(freed.wait)
        loop.call_soon(running.cancel)
        return "log"

    monkeypatch.setattr(Pool, "evaluation_log", interrupt_with_every_thread_busy)
    running = asyncio.create_task(faulty.run())
    await asyncio.wait([running])
    freed.set()
    (stored,) = await eventually(lambda: results(tmp_path), timeout=20)
    assert stored["verdict"]["resolved"]
