"""Inspect's own checks of a sandbox, all of them."""

import asyncio

import pytest
from inspect_ai.util import ComposeConfig
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from pool_client.inspect import PoolSandbox
from tests.support import images

# The checks need `adduser`, which the base image lacks, and a user whom modes can lock out.
RECIPE = r"""
RUN printf '%s\n' '#!/bin/bash' '[[ $1 != --help ]] || exit 0' \
    'echo "${@: -1}:x:$((2000 + $(wc -l </etc/passwd))):100::/:" >>/etc/passwd' >/usr/sbin/adduser
RUN chmod +x /usr/sbin/adduser && install -d -o 1000 /home/agent && \
    echo agent:x:1000:1000::/home/agent:/bin/bash >>/etc/passwd
WORKDIR /home/agent
USER agent
"""


@pytest.fixture(scope="module")
def sandboxes(server):
    config = ComposeConfig(
        services={"default": {"image": images.derive("inspect", RECIPE), "network_mode": "none"}}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWE_ENV_SERVER_URL", server.url)
        made = asyncio.run(PoolSandbox.sample_init("checks", config, {}))
    yield made
    asyncio.run(PoolSandbox.sample_cleanup("checks", config, made, False))


@pytest.fixture
def sandbox_env(sandboxes):
    """Each check uses it from a loop of its own."""
    return sandboxes["default"]
