"""Which engine a pool uses, with what logins, and what it makes of a failed pull."""

import base64
import json
import os
import subprocess

import pytest

from pool_client import ImageNotFound, PoolError, RegistryUnavailable, SyncPool
from pool_server.runtime.docker import finding, logins
from pool_server.runtime.docker.engine import Engine
from pool_server.runtime.pulling import pull_error

NAME = "ghcr.io/team/too-many-requests-denied:latest"


@pytest.fixture
def config(tmp_path, monkeypatch):
    """Docker's folder of a user who has named no engine."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_AUTH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


def use_context(name, host):
    for words in (["create", name, "--docker", f"host={host}"], ["use", name]):
        subprocess.run(["docker", "context", *words], check=True, capture_output=True)


def test_a_pool_follows_the_current_context(request, start_pool):
    real, _ = finding.find_engine(None)
    if not real.startswith("unix://"):
        pytest.skip("needs an engine with a socket")
    config = request.getfixturevalue("config")
    (link := config / "rootless.sock").symlink_to(real.removeprefix("unix://"))
    use_context("rootless", f"unix://{link}")
    pool = SyncPool(start_pool().url, patience=0)
    assert pool.status().nodes[0].healthy
    assert Engine(None).host == f"unix://{link}"


def test_the_flag_comes_first_then_the_variables_then_the_context(config, monkeypatch):
    use_context("other", f"unix://{config}/other")
    use_context("current", f"unix://{config}/current")
    monkeypatch.setenv("DOCKER_CONTEXT", "other")
    assert Engine(None).host == f"unix://{config}/other"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{config}/variable")
    assert Engine(None).host == f"unix://{config}/variable"
    assert Engine(f"unix://{config}/flag").host == f"unix://{config}/flag"


def test_a_context_that_is_gone_is_not_taken_for_the_usual_engine(config, monkeypatch):
    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(PoolError, match="context gone does not exist"):
        Engine(None)


def test_rootless_docker_is_found_where_the_usual_socket_is_of_no_use(config, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(config))
    monkeypatch.setattr(finding, "DEFAULT_SOCKET", str(usual := config / "usual"))
    (config / "docker.sock").touch()
    assert Engine(None).host == f"unix://{config}/docker.sock"
    usual.touch()
    assert Engine(None).host == f"unix://{usual}"


@pytest.mark.filterwarnings("ignore:docker-credential-absent")
def test_a_build_gets_every_login_that_can_be_read(config, monkeypatch):
    helper = config / "docker-credential-good"
    helper.write_text("""#!/bin/sh\necho '{"Username": "ali", "Secret": "sesame"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{config}:{os.defpath}")
    plain = {"b.example": {"auth": base64.b64encode(b"bo:open").decode()}, "c.example": {}}
    given = {"credsStore": "absent", "credHelpers": {"a.example": "good"}, "auths": plain}
    (config / "config.json").write_text(json.dumps(given))
    found = logins.for_every_registry()
    assert (found.pop("a.example")["Password"], found.pop("b.example")["password"]) == (
        "sesame",
        "open",
    )
    assert not found


def test_damaged_logins_are_named_and_never_quoted(config, monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", '{"auths": {"a.example": "s3cret"}}')
    login, trouble = logins.for_registry("a.example")
    assert not login and "DOCKER_AUTH_CONFIG" in trouble and "s3cret" not in trouble
    (config / "config.json").write_text('{"auths": {"a.example": {"auth": "s3cret"}}}')
    with pytest.raises(PoolError, match=r"config\.json cannot be read"):
        Engine(f"unix://{config}/none")


# The words of public registries and of races, which no test here can make an engine say.
@pytest.mark.parametrize(
    ("message", "error", "retry_after"),
    [
        (
            "error from registry: retry-after: 573.5µs, allowed: 44000/minute",
            RegistryUnavailable,
            30,
        ),
        ("error from registry: Rate exceeded", RegistryUnavailable, 30),
        ("toomanyrequests: You have reached your pull rate limit.", RegistryUnavailable, 30),
        ("unable to lease content: lease does not exist: not found", RegistryUnavailable, 1),
        ("failed to extract layer: content digest sha256:ab: not found", RegistryUnavailable, 1),
        ("parent snapshot sha256:ab does not exist: not found", RegistryUnavailable, 1),
        ("open /var/lib/docker/tmp/x: permission denied", RegistryUnavailable, None),
        ("open /var/lib/docker/x: permission denied: x", RegistryUnavailable, None),
        ("Proxy Authentication Required", RegistryUnavailable, None),
        ("failed to resolve reference: lookup ghcr.io: host not found", RegistryUnavailable, None),
        (f'failed to resolve reference "{NAME}": dial tcp: i/o timeout', RegistryUnavailable, None),
        (f'failed to resolve reference "{NAME}": {NAME}: not found', ImageNotFound, None),
        (f"manifest for {NAME} not found: manifest unknown", ImageNotFound, None),
        ("pull access denied for x, repository does not exist", ImageNotFound, None),
        ('Head "https://ghcr.io/v2/x/manifests/latest": denied', ImageNotFound, None),
        ("error from registry: denied\ndenied", ImageNotFound, None),
        ("no match for platform in manifest: not found", ImageNotFound, None),
    ],
)
def test_only_a_registrys_own_no_is_final(message, error, retry_after):
    found = pull_error(NAME, message)
    assert (type(found), found.retry_after) == (error, retry_after)
