"""Archives and registries, shared layers, and the budget."""

import base64
import json
import shutil
import subprocess

import pytest

from pool_client import BadRequest, ImageNotFound, SyncPool
from pool_server.runtime.rootless.host import find
from tests.conformance.shell import sh
from tests.rootless.account import Account
from tests.support import images
from tests.support.pools import free_port
from tests.support.waiting import wait_until

REPLACING = "RUN rm -r /var/log /testbed/calc.py && mkdir /var/log && touch /var/log/only"
NO_HUB = '[[registry]]\nlocation = "docker.io"\nblocked = true'
LOGIN = "user:secret"
HTPASSWD = "user:$2b$04$acjbj3JXx.cPteFGOTWzmuUfmy.5l4J2wJT1UCRtfZdE/V.Q8wBv."
REGISTRY = """
version: 0.1
log: {{level: error, accesslog: {{disabled: true}}}}
storage: {{filesystem: {{rootdirectory: {folder}/data}}}}
http: {{addr: "{address}"}}
auth: {{htpasswd: {{realm: test, path: {folder}/htpasswd}}}}
"""


def layers(account):
    return set(account.store.glob("*/storage/overlay/*/diff"))


def test_an_archive_is_read_only_from_the_allowed_folder(account, pool, image):
    (account.archives / "away.tar").symlink_to(account.home / "elsewhere.tar")
    for path in (account.home / "elsewhere.tar", "../elsewhere.tar", "away.tar"):
        with pytest.raises(BadRequest, match="--archive-dir"):
            pool.prewarm(f"docker-archive:{path}", 0)
    with pytest.raises(ImageNotFound):
        pool.prewarm("docker-archive:absent.tar", 0)
    (account.archives / "text.tar").write_text("not an archive")
    with pytest.raises(BadRequest, match="docker save"):
        pool.prewarm("docker-archive:text.tar", 0)
    with pool.lease(f"docker-archive:{image.rpartition('/')[2]}") as box:
        assert sh(box, "echo relative") == "relative\n"


def test_a_rewritten_archive_is_loaded_anew_and_shares_its_layers(account, pool, image):
    derived, moving = account.provide(images.derive("replacing", REPLACING)), "moving.tar"
    (account.archives / moving).hardlink_to(image.partition(":")[2])
    with pool.lease(f"docker-archive:{moving}") as box:
        assert box.exec("test -e calc.py").returncode == 0
    before = layers(account)
    (account.archives / moving).unlink()
    (account.archives / moving).hardlink_to(derived.partition(":")[2])
    with pool.lease(f"docker-archive:{moving}") as box:
        assert sh(box, "test ! -e calc.py && ls /var/log") == "only\n"
    assert len(layers(account) - before) == 1


def test_the_image_of_a_rewritten_archive_is_evicted():
    with Account() as account, account.pool("--disk-budget", "1m") as server:
        pool, moving = SyncPool(server.url), account.archives / "moving.tar"
        old, new = map(account.provide, (images.slim(), images.derive("replacing", REPLACING)))
        moving.hardlink_to(old.partition(":")[2])
        with pool.lease(f"docker-archive:{moving}", hide_future=False):
            moving.unlink()
            moving.hardlink_to(new.partition(":")[2])
            pool.prewarm(f"docker-archive:{moving}", 0)
        wait_until(lambda: not layers(account))


@pytest.fixture(scope="module")
def registry(image, tmp_path_factory):
    """It has `library/slim`, for those who know `LOGIN`."""
    if not shutil.which("docker-registry"):
        pytest.skip("needs the docker-registry package")
    folder, address = tmp_path_factory.mktemp("registry"), f"127.0.0.1:{free_port()}"
    (folder / "htpasswd").write_text(f"{HTPASSWD}\n")
    (folder / "config.yml").write_text(REGISTRY.format(folder=folder, address=address))
    push = [find("skopeo"), "copy", "--dest-tls-verify=false", f"--dest-creds={LOGIN}", image]
    push += ["--dest-compress-level=1", f"docker://{address}/library/slim:latest"]
    with subprocess.Popen(["docker-registry", "serve", folder / "config.yml"]) as process:
        try:
            wait_until(lambda: not subprocess.run(push).returncode, 120, "the push")
            yield address
        finally:
            process.kill()


def test_a_pull_uses_the_users_login_and_mirror_and_keeps_to_the_budget(registry):
    flags = ("--registry-mirror", registry, "--disk-budget", 1)
    with Account() as account, account.pool(*flags) as server:
        pool = SyncPool(server.url, patience=0)
        # So that no failure of the mirror sends a pull to Docker Hub itself.
        (settings := account.home / ".config/containers").mkdir(parents=True)
        (settings / "registries.conf").write_text(NO_HUB)
        with pytest.raises(ImageNotFound, match="login"):
            pool.prewarm(f"{registry}/library/slim", 0)
        login = {"auths": {registry: {"auth": base64.b64encode(LOGIN.encode()).decode()}}}
        (account.home / ".docker").mkdir()
        (account.home / ".docker/config.json").write_text(json.dumps(login))
        with pytest.raises(ImageNotFound):
            pool.prewarm(f"{registry}/library/absent", 0)
        with pool.lease("slim") as box, pool.lease(f"{registry}/library/slim") as same:
            with box.fork(1) as (child,):
                assert sh(child, "ls calc.py") == sh(same, "ls calc.py")
            assert "slim:latest" in pool.images()
            assert layers(account)
        wait_until(lambda: not layers(account), 120, "the eviction")
        wait_until(lambda: not pool.images(), what="the names to go")
        assert not list(account.store.glob("*/images/*"))
