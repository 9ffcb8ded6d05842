"""docs/openhands.md as it stands: its Dockerfile, then its episode, with a real agent server."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.adapters.support import blocks, neighbour
from tests.support import recipes
from tests.support.building import FINGERPRINT_LABEL, NAMESPACE, Image, ensure, run, write

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def agent_image():
    """This environment has the packages that the page installs, so it is the folder to copy."""
    [dockerfile] = blocks("openhands.md", "dockerfile")

    def make(image, scratch):
        channel = ["--override-channels", "--channel=conda-forge"]
        run("micromamba", "install", "--yes", "--prefix", sys.prefix, *channel, "libstdcxx")
        write(scratch / "Dockerfile", dockerfile)
        label = f"--label={FINGERPRINT_LABEL}={image.fingerprint}"
        options = ["--network=none", "--force-rm", f"--build-arg=TASK={image.parent.tag}", label]
        run("docker", "build", *options, "-f", scratch / "Dockerfile", "-t", image.tag, sys.prefix)

    inputs = [dockerfile, (HERE / "requirements.txt").read_text()]
    return ensure(Image(f"{NAMESPACE}/server:openhands", recipes.plain_image(), inputs, make))


@pytest.mark.timeout(900)
def test_the_pages_episode_is_resolved(agent_image, plain_image, start_pool, monkeypatch, tmp_path):
    server = start_pool("--hosted-timeout", 400)
    monkeypatch.setenv("SWE_ENV_SERVER_URL", server.url)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("HOME", str(tmp_path))
    command = shlex.join(["python3", "-c", (HERE / "model.py").read_text()])
    with neighbour(server, plain_image, command, 8000) as (model, address):
        [source] = blocks("openhands.md", "python")
        source = source.replace("10.2.0.5", address).replace("my-task-openhands", agent_image)
        exec(source, names := {})
        assert names["verdict"].resolved
        assert b"in-/testbed" in model.read_file("/tmp/log")
