import pytest

from tests.adapters.support import point_e2b_at


@pytest.fixture(autouse=True)
def sdk_variables(server, monkeypatch):
    point_e2b_at(monkeypatch, server.url)
    monkeypatch.setenv("DO_NOT_TRACK", "1")
