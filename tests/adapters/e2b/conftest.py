import pytest

from tests.adapters.support import point_e2b_at
from tests.support.images import derive

WITH_AN_AGENT = """
RUN echo agent:x:1000:1000::/home/agent:/bin/bash >>/etc/passwd && echo agent:x:1000: >>/etc/group
RUN install -d -o agent -g agent /home/agent
"""


@pytest.fixture(scope="session")
def agent_image():
    """It runs as root, and also has the user `agent`."""
    return derive("e2b-agent", WITH_AN_AGENT)


@pytest.fixture(autouse=True)
def sdk_variables(server, monkeypatch):
    point_e2b_at(monkeypatch, server.url)
