"""slime's own sandbox class, from the checkout that SLIME_DIR names."""

import os
import runpy
from pathlib import Path

import pytest

from tests.adapters.support import dial, point_e2b_at, two_web_servers

pytestmark = pytest.mark.skipif("SLIME_DIR" not in os.environ, reason="needs SLIME_DIR")


async def test_its_detached_agent_reaches_only_the_trainer(server, agent_image, monkeypatch):
    slime = runpy.run_path(str(Path(os.environ["SLIME_DIR"], "slime/agent/sandbox.py")))
    monkeypatch.setenv("SLIME_AGENT_SANDBOX_IMAGE_METADATA_KEY", "image")
    with two_web_servers(server, agent_image) as (_, trainer):
        point_e2b_at(monkeypatch, server.url, options=f"/network=none/allow={trainer}:8001")
        async with slime["E2BSandbox"](agent_image) as sandbox:
            await slime["ensure_agent_user"](sandbox, "/testbed")
            for content in ("text", b"bytes", Path(__file__)):
                await sandbox.write_file("/testbed/sent", content, user="agent")
            assert await sandbox.read_file("/testbed/sent") == Path(__file__).read_text()
            agent = f"sleep 1; whoami; {dial(trainer, 8001)} && echo $NOTE; {dial(trainer, 8002)}"
            status, output = await slime["exec_and_wait"](
                sandbox,
                cmd=agent,
                user="agent",
                env={"NOTE": "called back"},
                workdir="/testbed",
                time_budget_sec=60,
                tag="run",
                want_output=True,
            )
    assert status == 1 and output.startswith("agent\ncalled back\n") and "refused" in output
