"""`examples/rollout_worker.py`, against a scripted model."""

import asyncio
import json
import subprocess
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from examples import rollout_worker
from pool_tasks import TaskSet
from tests.batch.kit import SUB, save, task
from tests.support.paths import ROOT
from tests.support.pools import clean_environment

WORKER = ROOT / "examples" / "rollout_worker.py"
FIX = f"cat >>calc.py <<'END'\n{SUB}END"


def says(text):
    return web.json_response({"choices": [{"message": {"content": text}}]})


def runs(command):
    return says(f"Next:\n```bash\n{command}\n```")


def endpoint(answer):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    return Server(app)


def test_it_has_under_100_lines():
    assert len(WORKER.read_text().splitlines()) < 100


@pytest.mark.slow
async def test_faults_of_the_model_and_the_pool_are_retried_and_never_scored(tmp_path, start_pool):
    server = start_pool("--no-confirm")
    # What each new conversation does. The four that meet a fault have not fixed anything.
    plans = iter(["500", "garbled", "aborted", "lost", "long", "nul", "idle", *["fix"] * 5])
    hiccups = iter([web.Response(status=429)])  # It costs a call, and no episode.

    async def answer(request):
        body = await request.json()
        assert (body["model"], request.headers["Authorization"]) == ("tiny", "Bearer key")
        first, *rest = (message["content"] for message in body["messages"])
        assert "calc cannot subtract" in first
        if (hiccup := next(hiccups, None)) is not None:
            return hiccup
        if not rest:
            plan = next(plans)
            commands = {"fix": FIX, "long": FIX, "nul": "echo \0", "lost": "hostname"}
            return runs(f"# {plan}\n{commands.get(plan, 'ls')}")
        if "# lost" in rest[0]:
            (own,) = (each for each in server.containers() if rest[1].split()[-1] in names(each))
            subprocess.run(["docker", "rm", "-f", own], check=True)
        for plan, reply in {
            "500": web.Response(status=500),
            "garbled": web.json_response({"choices": []}),
            "aborted": web.json_response({"choices": [{"finish_reason": "abort"}]}),
            "long": web.Response(status=400, text="The maximum context length is 8 tokens"),
        }.items():
            if f"# {plan}" in rest[0]:
                return reply
        return says("Done.")

    def names(container):
        return subprocess.getoutput(f"docker inspect -f '{{{{.Config.Hostname}}}}' {container}")

    source = save(tmp_path / "tasks.jsonl", [task("a"), task("refused", eval_script=None)])
    async with endpoint(answer) as model:
        settings = {"OPENAI_BASE_URL": str(model.make_url("/v1")), "OPENAI_API_KEY": "key"}
        done = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, WORKER, source, "tiny", "first"],
            env=clean_environment(SWE_ENV_SERVER_URL=server.url, **settings),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    group = json.loads(done.stdout)
    assert sorted(group["rewards"]) == [0, 0, 1, 1, 1, 1, 1, 1]
    assert done.stderr.count("try 1 of") == 4 and "left out" in done.stderr
    asked = {"run": "first", "group": group["group"], "labels": '{"model": "tiny"}'}
    report = await rollout_worker.Pool(server.url).request("GET", "/report", params=asked)
    assert report["outcomes"] == {"resolved": 6, "patch_rejected": 2, "ungraded": 3, "fault": 1}


@pytest.mark.slow
async def test_a_rollout_that_stays_broken_has_no_reward(tmp_path, pool, monkeypatch):
    async def answer(_):
        return web.Response(status=503)

    async with endpoint(answer) as model, aiohttp.ClientSession() as http:
        monkeypatch.setattr(rollout_worker, "URL", str(model.make_url("/v1")))
        monkeypatch.setattr(rollout_worker, "TRIES", 1)
        with TaskSet.open(save(tmp_path / "tasks.jsonl", [task("a")])) as tasks:
            rollout = await rollout_worker.rollout(pool, http, "tiny", tasks["a"], {})
    assert rollout["reward"] is None and "503" in rollout["fault"]
