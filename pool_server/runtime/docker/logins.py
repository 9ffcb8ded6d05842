"""Credentials for registries. They are read for each pull, since they may have been renewed."""

import contextlib
import json
import os
import warnings
from typing import Any

import docker.auth
import docker.errors

_UNREADABLE = (docker.errors.DockerException, ValueError, KeyError, TypeError, AttributeError)
# A missing helper is told of in the error of the pull that needed it.
warnings.filterwarnings("ignore", "docker-credential-.* not installed")


def for_registry(registry: str) -> tuple[dict[str, Any], str]:
    """The login, and what went wrong in reading it. A public image needs none, so this goes on."""
    trouble = ""
    for source, load in (
        ("DOCKER_AUTH_CONFIG", _of_the_variable),
        ("Docker's config.json", _of_the_file),
    ):
        try:
            if found := load().resolve_authconfig(registry):
                return dict(found), ""
        except _UNREADABLE as error:
            # Only a helper's complaint is sure to quote no secret.
            said = error.__cause__ if "Credentials store" in str(error) else type(error).__name__
            trouble = f"the login in {source} cannot be read ({said})"
    with contextlib.suppress(*_UNREADABLE):  # The file may hold one beside a broken helper.
        plain = docker.auth.AuthConfig({"auths": _of_the_file().auths})
        return dict(plain.resolve_authconfig(registry) or {}), trouble
    return {}, trouble


def for_every_registry() -> dict[str, Any]:
    """For a build, whose `FROM` may name any. `docker login` lists each, even with a helper."""
    names: set[str] = set()
    for load in (_of_the_variable, _of_the_file):
        with contextlib.suppress(*_UNREADABLE):
            names |= {*(config := load()).auths, *config.cred_helpers}
    return {name: login for name in names if (login := for_registry(name)[0])}


def _of_the_variable() -> docker.auth.AuthConfig:
    given = json.loads(os.environ.get("DOCKER_AUTH_CONFIG") or '{"auths": {}}')
    return docker.auth.AuthConfig({"auths": docker.auth.parse_auth(given["auths"], True)})


def _of_the_file() -> docker.auth.AuthConfig:
    return docker.auth.load_config()
