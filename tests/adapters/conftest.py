"""Each folder here runs in its framework's own environment: see scripts/test-adapters.sh."""

import pytest


@pytest.fixture(autouse=True)
def pool_url(server, monkeypatch):
    """Adapters find the shared pool as users' do."""
    monkeypatch.setenv("SWE_ENV_SERVER_URL", server.url)
    return server.url
