"""The suite's fixtures, in their blocking forms and on the runtime under test."""

import importlib
import pkgutil

import pytest

from pool_client import SyncPool
from tests.conformance import backends, trees
from tests.support import images


@pytest.fixture(scope="session")
def backend(request):
    name = request.config.getoption("--runtime")
    known = [module.name for module in pkgutil.iter_modules(backends.__path__)]
    if name not in known:
        pytest.exit(f"--runtime must be one of {', '.join(known)}, not {name!r}", returncode=4)
    with importlib.import_module(f"{backends.__name__}.{name}").backend() as chosen:
        yield chosen


@pytest.fixture(scope="session")
def server(backend):
    with backend.pool() as process:
        yield process


@pytest.fixture(scope="session")
def pool(server):
    # No retries: they would hide an error that a caller without them would see.
    return SyncPool(server.url, patience=0)


@pytest.fixture(scope="session")
def image(backend, plain_image):
    return backend.provide(plain_image)


@pytest.fixture(scope="session")
def derive(backend):
    return lambda name, instructions: backend.provide(images.derive(name, instructions))


@pytest.fixture
def box(pool, image):
    with pool.lease(image) as lease:
        yield lease


@pytest.fixture(scope="module")
def common_box(pool, image):
    """One lease for a file's tests that leave no process behind and break nothing."""
    with pool.lease(image) as lease:
        yield lease


@pytest.fixture(scope="session")
def varied_image(derive):
    return derive("varied", trees.VARIED)


@pytest.fixture(scope="session")
def dirty_image(derive):
    return derive("dirty", trees.DIRTY)


@pytest.fixture(scope="module")
def judge(pool, varied_image):
    """One lease for a file's evaluations."""
    with pool.lease(varied_image) as lease:
        yield lease
