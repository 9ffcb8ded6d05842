"""The tutorial and the guides, pasted into one bash as a reader would.

A Python block is saved under its title. A `text` block is what the block before it must print.
Only the ports, the home and the image's name are the test's own. tests/test_package.py installs.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from markdown_it import MarkdownIt

from tests.support.paths import ROOT
from tests.support.pools import clean_environment, free_port

GUIDES = ("train", "evaluate", "frameworks", "cluster")
FIX = "echo 'is_leap() { (($1 % 4 == 0 && $1 % 100 || $1 % 400 == 0)); }' >leap.sh"
NEXT = "=== the next block ==="
# A reader gives a server a few seconds to start.
WAIT = "until (: </dev/tcp/127.0.0.1/{}) 2>/dev/null; do kill -0 $!; sleep 0.2; done\n"


def blocks(page):
    parsed = MarkdownIt().parse((ROOT / f"docs/{page}.md").read_text())
    return [(token.info, token.content) for token in parsed if token.type == "fence"]


def session(guides):
    """The script, and what each of its blocks must print."""
    (_, install), *tutorial, stop = blocks("tutorial")
    assert install.startswith("make demo\n")
    steps, expected = [], []
    for info, text in (*tutorial, *(each for page in guides for each in blocks(page)), stop):
        if info == "text":
            expected[-1] = text.strip()
            continue
        if info != "sh":
            name = re.fullmatch(r'python title="(.+)"', info)[1]
            text = f"cat >{name} <<'SAVED'\n{text}SAVED\n"
        elif text.endswith("&\n"):
            text += WAIT.format(re.search(r"\d{5}", text)[0])
        steps.append(text)
        expected.append("")
    script = f"echo {NEXT}\n".join(steps)
    return (
        f"set -eo pipefail\ntrap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT\n{script}",
        expected,
    )


def paste(script, expected, home, **variables):
    port, path = str(free_port()), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = script.replace("18090", port).replace("18091", str(free_port()))
    own = {"HOME": str(home), "XDG_STATE_HOME": str(home / "state"), "PATH": path}
    own |= {"SWE_POOL_PORT": port, "SWE_POOL_POOL_NAME": f"test-{uuid.uuid4().hex[:12]}"}
    with subprocess.Popen(
        ["bash", "-c", script],
        cwd=ROOT,
        env=clean_environment(**own, **variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            printed = shell.communicate(timeout=800)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    print(printed, *(log.read_text()[-3000:] for log in home.glob("*/*.log")))
    assert shell.returncode == 0
    for output, wanted in zip(printed.split(NEXT), expected, strict=True):
        assert wanted in output


def scripted_model():
    """It fixes the task in its first two conversations, and gives up in the others."""
    fixes = iter([f"```bash\n{FIX}\n```"] * 2)

    async def answer(request):
        is_first = len((await request.json())["messages"]) == 1
        text = next(fixes, "I cannot.") if is_first else "Done."
        return web.json_response({"choices": [{"message": {"content": text}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    return Server(app)


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_reader_gets_from_a_commit_to_rewards(tmp_path, cleanup):
    script, expected = session(GUIDES)
    image = f"tutorial-{uuid.uuid4().hex[:12]}"
    cleanup.callback(subprocess.run, ["docker", "rmi", image], capture_output=True)
    script = script.replace("image pool-tutorial", f"image {image}")
    async with scripted_model() as model:
        script = script.replace("localhost:8000", f"127.0.0.1:{model.port}")
        await asyncio.to_thread(paste, script, expected, tmp_path)
    folder = tmp_path / "pool-tutorial"
    assert sorted(json.loads((folder / "groups.jsonl").read_text())["rewards"]) == [0] * 6 + [1] * 2
    assert len((folder / "episodes.jsonl").read_text().splitlines()) == 8
    (rate,) = json.loads((folder / "graded/report.json").read_text())["pass_rates"].values()
    assert (rate["resolved"], rate["graded"]) == (1, 4)
    left = subprocess.check_output(["docker", "ps", "-aq", "--filter", f"ancestor={image}"])
    assert left == b""
