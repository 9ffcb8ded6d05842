import pytest

from pool_client import Pool
from tests.network import lab as labs


@pytest.fixture(scope="package")
def lab(root, slim_image):
    with labs.lab(slim_image) as made:
        yield made


@pytest.fixture(scope="package")
def lab_server(lab):
    """Default settings, but for the operator's package index."""
    with lab.pool(env={"PIP_INDEX_URL": f"http://index.test:{labs.PORT}/simple"}) as server:
        yield server


@pytest.fixture
async def lab_pool(lab_server):
    async with Pool(lab_server.url, patience=0) as client:
        yield client
