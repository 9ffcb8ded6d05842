"""Pulls and the disk budget, on an engine of the tests' own beside a real registry."""

import asyncio
import base64
import json
import random
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from pool_client import ImageNotFound, PoolFull, RegistryUnavailable
from tests.batch import kit
from tests.support.engines import CONTAINERD_STORE, PrivateEngine
from tests.support.waiting import eventually, wait_until
from tests.tasks.scriptless import row

# All inside the engine's own network. The three serve the same images.
OPEN, TURNSTILE, LOCKED = "127.0.0.1:5000", "127.0.0.1:5001", "127.0.0.1:5002"
COPIES = 2 if CONTAINERD_STORE else 1
"""Of each layer on the disk: the containerd store keeps it packed and unpacked."""
USER_WITH_PASSWORD_SESAME = "ali:$2b$04$wMQEFQQ3TQh1zgqEvi9P2uO2I4B2v3PjaEweEU8Ld/jGr6j/QzH2y"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="module")
def stocked_engine(root, folder):
    """The registry has the images `a` to `d` of 1 MiB each, and `library/a`."""
    (folder / "users").write_text(USER_WITH_PASSWORD_SESAME)
    lock = {"auth": {"htpasswd": {"realm": "test", "path": str(folder / "users")}}}
    with PrivateEngine() as engine:
        for address, more in ((OPEN, {}), (LOCKED, lock)):
            storage = {"filesystem": {"rootdirectory": str(folder / "store")}}
            config = {"version": 0.1, "storage": storage, "http": {"addr": address}, **more}
            (folder / address).write_text(json.dumps(config))
            engine.spawn("docker-registry", "serve", folder / address)
        engine.spawn(sys.executable, Path(__file__).with_name("turnstile.py"), 5001, 5000, folder)
        signs = (f"listening on {OPEN}", f"listening on {LOCKED}", "the turnstile is up")
        wait_until(lambda: all(sign in engine.log() for sign in signs))
        for name in ("a", "b", "c", "d", "library/a"):
            (folder / "data").write_bytes(random.Random(name).randbytes(1 << 20))
            with tarfile.open(folder / "layer.tar", "w") as layer:
                layer.add(folder / "data", "data")
            engine.docker("import", folder / "layer.tar", f"{OPEN}/{name}")
            engine.docker("push", f"{OPEN}/{name}")
        yield engine


@pytest.fixture
def engine(stocked_engine, folder):
    stocked_engine.docker("image", "prune", "--all", "--force")
    for switch in ("hold", "throttle"):
        (folder / switch).unlink(missing_ok=True)
    (folder / "asked").write_text("")
    return stocked_engine


def asked_for(folder):
    return [path.split("/")[2] for path in (folder / "asked").read_text().split()]


def held(engine):
    names = engine.docker("images", "--format", "{{.Repository}}").split()
    return "".join(sorted(name.rpartition("/")[2] for name in names if "helper" not in name))


async def test_one_pull_serves_all_who_wait_and_pulls_are_bounded(own_pool, engine, folder):
    server, pool = own_pool(constants={"pool_server.pool.images.MAX_PULLS": 2}, engine=engine)
    (folder / "hold").touch()
    spellings = [f"{TURNSTILE}/{name}{tag}" for name in "abc" for tag in ("", ":latest", "")]
    pulls = asyncio.gather(*(pool.prewarm(image, 0) for image in spellings))
    await eventually(lambda: len(set(asked_for(folder))) == 2)
    await asyncio.sleep(0.5)
    assert len(set(asked_for(folder))) == 2
    (folder / "hold").unlink()
    await pulls
    assert held(engine) == "abc"
    assert server.metrics()["swe_pool_pull_seconds_count"] == 3


async def test_a_throttled_pull_backs_off_and_then_succeeds(own_pool, engine, folder):
    server, pool = own_pool(engine=engine)
    (folder / "throttle").touch()
    pull = asyncio.create_task(pool.prewarm(f"{TURNSTILE}/a", 0))
    await eventually(lambda: "throttling" in server.log())
    (folder / "throttle").unlink()
    await pull
    assert held(engine) == "a"


@pytest.mark.slow
async def test_throttling_that_lasts_is_an_error_that_may_be_retried(own_pool, engine, folder):
    _, pool = own_pool(engine=engine)
    (folder / "throttle").touch()
    with pytest.raises(RegistryUnavailable, match="throttling") as raised:
        await pool.prewarm(f"{TURNSTILE}/a", 0)
    assert raised.value.retry_after == 30


async def test_a_missing_image_and_a_dead_registry_are_different_errors(own_pool, engine):
    _, pool = own_pool(engine=engine)
    with pytest.raises(ImageNotFound, match="absent"):
        await pool.prewarm(f"{OPEN}/absent", 0)
    with pytest.raises(RegistryUnavailable):
        await pool.prewarm("127.0.0.1:5999/a", 0)


async def test_the_users_credentials_are_used_from_the_moment_of_login(own_pool, engine, tmp_path):
    secret = base64.b64encode(b"ali:sesame").decode()
    server, pool = own_pool(engine=engine, env={"DOCKER_CONFIG": str(tmp_path)})
    with pytest.raises(ImageNotFound, match="docker login"):
        await pool.prewarm(f"{LOCKED}/a", 0)
    (tmp_path / "config.json").write_text(json.dumps({"auths": {LOCKED: {"auth": secret}}}))
    await pool.prewarm(f"{LOCKED}/a", 0)
    assert held(engine) == "a"
    assert secret not in server.log()


async def test_a_missing_credential_helper_stops_only_the_pulls_that_need_it(
    own_pool, engine, tmp_path
):
    (tmp_path / "config.json").write_text(json.dumps({"credsStore": "absent"}))
    _, pool = own_pool(engine=engine, env={"DOCKER_CONFIG": str(tmp_path)})
    await pool.prewarm(f"{OPEN}/a", 0)
    with pytest.raises(ImageNotFound, match="docker-credential-absent not installed"):
        await pool.prewarm(f"{LOCKED}/b", 0)
    assert held(engine) == "a"


async def test_a_variable_stands_in_for_a_login(own_pool, engine):
    logins = {"auths": {LOCKED: {"auth": base64.b64encode(b"ali:sesame").decode()}}}
    _, pool = own_pool(engine=engine, env={"DOCKER_AUTH_CONFIG": json.dumps(logins)})
    await pool.prewarm(f"{LOCKED}/a", 0)
    assert held(engine) == "a"


async def test_a_mirror_serves_docker_hubs_images_under_their_own_names(own_pool, engine):
    _, pool = own_pool("--registry-mirror", f"http://{OPEN}", engine=engine)
    await pool.prewarm("docker.io/library/a", 0)
    assert await pool.images() == ["a:latest"]


async def test_over_budget_only_our_least_recently_used_images_go(own_pool, engine):
    engine.docker("pull", f"{OPEN}/d")
    server, pool = own_pool("--disk-budget", f"{2.5 * COPIES}m", engine=engine)
    for name in "dab":
        await pool.prewarm(f"{OPEN}/{name}", 0)
    await asyncio.to_thread(server.restart)
    for name in "ac":
        await pool.prewarm(f"{OPEN}/{name}", 0)
    assert held(engine) == "acd"


@pytest.mark.slow
async def test_a_missing_image_is_pulled_for_a_lease_and_stays_while_in_use(
    own_pool, engine, plain_image
):
    engine.load(plain_image)
    engine.docker("tag", plain_image, image := f"{OPEN}/task")
    engine.docker("push", image)
    engine.docker("rmi", plain_image, image)
    _, pool = own_pool("--disk-budget", "2m", engine=engine)
    async with pool.lease(image) as box:
        await pool.prewarm(f"{OPEN}/a", 0)
        await eventually(lambda: held(engine) == "task")
        assert (await box.exec("ls calc.py")).returncode == 0
    await eventually(lambda: held(engine) == "")


async def test_near_a_full_disk_nothing_more_is_pulled_or_started(own_pool, engine):
    engine.docker("pull", f"{OPEN}/a")
    more_than_there_is = shutil.disk_usage(engine.folder).total
    _, pool = own_pool("--min-free-disk", more_than_there_is, engine=engine)
    for name in "ab":
        with pytest.raises(PoolFull, match=r"disk is nearly full.*--min-free-disk"):
            await pool.request("POST", "/allocate", {"image": f"{OPEN}/{name}"})
    assert held(engine) == "a"
    with pytest.raises(PoolFull, match="disk is nearly full"):
        await pool.prewarm(f"{OPEN}/a", 1)


@pytest.mark.slow
def test_prefetch_pulls_the_parser_image_where_a_task_needs_it(own_pool, engine, folder, tmp_path):
    server, _ = own_pool("--parser-image", f"{TURNSTILE}/c", engine=engine)
    rows = [row("live", image=f"{OPEN}/a"), row("multilang", image=f"{OPEN}/b")]
    usual = ["prefetch", "--tasks", kit.save(tmp_path / "t.jsonl", rows), "--url", server.url]
    kit.run(*usual, "--id", "live")
    assert held(engine) == "a"
    (folder / "throttle").touch()
    assert "--parser-image" in kit.run(*usual, "--patience", 0, status=1).stderr
    (folder / "throttle").unlink()
    kit.run(*usual)
    assert held(engine) == "abc"
