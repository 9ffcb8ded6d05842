"""Fixtures for the whole suite. docs/contributing.md lists them."""

import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support import images
from tests.support.engines import PrivateEngine
from tests.support.paths import SHARED
from tests.support.pools import PoolProcess

LOG_TAIL = 8000
# A test's time limit covers the images that are built for it.
SECONDS_WITH_A_BUILD = 900

# No randomness between runs, and no limit that a loaded machine could break.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
PoolProcess.forks = True


def pytest_addoption(parser):
    parser.addoption(
        "--runtime",
        default="docker",
        help="the runtime for the conformance suite: a module in tests/conformance/backends",
    )


def pytest_configure(config):
    # A run in the background ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "slow: run by `make test-all` and CI, not by `make test`")
    config.addinivalue_line("markers", "long: slow, and left out of .ci/run to keep it short")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # A test spends about half its time waiting for an engine, a timeout or an expiry.
    return 2 * len(os.sched_getaffinity(0))


def pytest_collection_modifyitems(items):
    for item in items:
        if {"conda_image", "derive"} & set(item.fixturenames):
            item.add_marker(pytest.mark.timeout(SECONDS_WITH_A_BUILD))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for server in PoolProcess.running:
            report.sections.append((f"Log of pool {server.name}", server.log()[-LOG_TAIL:]))
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of real tasks and other people's clients."""
    if not SHARED.is_dir():
        pytest.skip("needs the real tasks and clients in ../shared, which is absent")
    return SHARED


@pytest.fixture(scope="session")
def plain_image():
    return images.plain()


@pytest.fixture(scope="session")
def slim_image():
    """For tests of `fork` and `setup`, whose cost can grow with an image's files."""
    return images.slim()


@pytest.fixture(scope="session")
def conda_image():
    return images.conda()


@pytest.fixture(scope="session")
def server():
    """A pool that many tests share. Close your leases, and neither stop it nor count its total."""
    with PoolProcess() as process:
        yield process


@pytest.fixture
async def pool(server):
    """A client of the shared pool."""
    from pool_client import Pool

    async with Pool(server.url) as client:
        yield client


@pytest.fixture
async def box(pool, plain_image):
    """A new lease of the plain image."""
    async with pool.lease(plain_image) as lease:
        yield lease


@pytest.fixture
def cleanup():
    """One stack for both factories, so that a pool stops before its engine does."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_pool(cleanup):
    """Starts a `PoolProcess` with the given arguments, for this test alone."""
    return lambda *flags, **options: cleanup.enter_context(PoolProcess(*flags, **options))


@pytest.fixture(scope="session")
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root, to run an engine of its own")


@pytest.fixture
def start_engine(root, cleanup):
    """Starts a `PrivateEngine` that holds the given images, for this test alone."""
    return lambda *names, **options: cleanup.enter_context(PrivateEngine(*names, **options))
