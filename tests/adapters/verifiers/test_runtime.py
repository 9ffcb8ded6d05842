"""verifiers' own E2B runtime, and the command on the page."""

import json
import os
import shlex
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

from verifiers.v1.runtimes.e2b import E2BConfig, E2BRuntime

from tests.adapters.support import blocks, dial, point_e2b_at, two_web_servers


@asynccontextmanager
async def started(image, **config):
    runtime = E2BRuntime(E2BConfig(image=image, creates_per_sec=None, **config))
    try:
        await runtime.start()
        yield runtime
    finally:
        await runtime.stop()


def test_the_pages_command_finds_a_task_valid(plain_image, tmp_path):
    [command] = [each for each in blocks("e2b.md", "sh") if each.startswith("vf-validate")]
    env = {"PYTHONPATH": str(Path(__file__).parent), "TASK_IMAGE": plain_image, "HOME": tmp_path}
    subprocess.run(shlex.split(command), cwd=tmp_path, env=os.environ | env, check=True)
    [results] = tmp_path.rglob("results.jsonl")
    row = json.loads(results.read_text())
    assert (row["valid"], row["noop"]["reward"]) == (True, 0), row


async def test_commands_files_and_live_processes(plain_image):
    every_byte = bytes(range(256))
    async with started(plain_image) as runtime:
        command = ["sh", "-c", 'echo "$A $PWD"; echo warning >&2; exit 3']
        for run in (runtime.run, runtime.run_program):
            done = await run(command, {"A": "a b"})
            assert (done.exit_code, done.stdout, done.stderr) == (3, "a b /app\n", "warning\n")
        await runtime.write("new/file", every_byte)
        assert await runtime.read("/app/new/file") == every_byte

        cat, echoed = await runtime.open_process(["cat"], {}), b""
        await cat.write(every_byte)
        while len(echoed) < len(every_byte):
            echoed += await anext(cat.stdout)
        await cat.terminate()
        assert (echoed, await cat.wait()) == (every_byte, 143)

        await runtime.run_background(["sleep", "500"], {}, "/tmp/log")
        assert (await runtime.run(["pgrep", "-x", "sleep"], {})).exit_code == 0


async def test_the_network_follows_the_phases(server, plain_image, monkeypatch):
    with two_web_servers(server, plain_image) as (_, address):
        point_e2b_at(monkeypatch, server.url, options=f"/allow={address}:8001")
        async with started(plain_image, allow=[]) as runtime:
            for routes, expected in ([], []), (None, [8001]), ([f"http://{address}:8001"], [8001]):
                await runtime.prepare_execution(routes)
                for port in (8001, 8002):
                    done = await runtime.run(["bash", "-c", dial(address, port)], {})
                    assert (done.exit_code == 0) == (port in expected), (routes, port)
