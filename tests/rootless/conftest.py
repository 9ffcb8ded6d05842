"""`make test-rootless` runs these. Only root can choose what an account has."""

import pytest

from pool_client import SyncPool
from tests.rootless.account import Account


@pytest.fixture(scope="session")
def account(root):
    """With subordinate ids, cgroups and /dev/net/tun."""
    with Account() as made:
        yield made


@pytest.fixture(scope="session")
def bare_account(root):
    """With none of them, as on many clusters."""
    with Account(()) as made:
        yield made


@pytest.fixture(scope="session")
def server(account):
    with account.pool() as process:
        yield process


@pytest.fixture(scope="session")
def pool(server):
    return SyncPool(server.url, patience=0)


@pytest.fixture(scope="session")
def image(account, slim_image):
    return account.provide(slim_image)
