import pytest

from pool_client import Pool


@pytest.fixture
async def pool(server):
    """With no retries, which would hide an error that an existing trainer scores as a failure."""
    async with Pool(server.url, patience=0) as client:
        yield client


@pytest.fixture
def grade(pool, plain_image):
    """Grades a patch in a new container of the plain image, by a script that is taken on trust."""
    return lambda patch, script, **options: pool.evaluate(
        patch, script, image=plain_image, allow_empty_patch=True, **options
    )
