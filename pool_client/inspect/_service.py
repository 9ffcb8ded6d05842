"""From a sandbox's configuration, which is Docker's, to the one container that it describes."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from inspect_ai.util import ComposeConfig, is_dockerfile

from pool_client import IMAGES_FOLDER, build_of
from pool_protocol.task import Build

DEFAULT_IMAGE = "python:3.12-bookworm"
"""As for Inspect's own Docker sandbox."""

_OBEYED = """image build working_dir environment env_file user network_mode networks mem_limit cpus
    deploy command entrypoint""".split()
_HARMLESS = """init tty stdin_open stop_grace_period restart pull_policy platform hostname expose
    mem_reservation memswap_limit""".split()
_IDLE = re.compile(
    r"((/usr)?/bin/)?((ba)?sh -l?c ((/usr)?/bin/)?)?"
    r"(tail -[fF] /dev/null|sleep (infinity|inf|\d+[smhd]?)|(ba)?sh|cat)|"
)
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?)([-?+])([^}]*))?\})")


@dataclass(frozen=True)
class Service:
    name: str
    user: str | None
    options: dict[str, Any]
    """Those of `Pool.open`."""


def read_service(config: object, metadata: Mapping[str, Any]) -> Service:
    """It blocks while it reads files. What the pool cannot obey is a `ValueError`."""
    folder, source = Path.cwd(), "the sandbox's configuration"
    if isinstance(config, ComposeConfig):
        compose = config.model_dump(by_alias=True, exclude_none=True)
    elif config is None:
        compose = _offline(image=DEFAULT_IMAGE)
    elif not isinstance(config, str):
        raise ValueError(f"swe-pool takes a Dockerfile or a compose file, not {type(config)}")
    elif is_dockerfile(config):
        folder = Path(config).parent
        compose = _offline(build={"dockerfile": Path(config).name})
    else:
        folder, source = Path(config).parent, config
        variables = _dotenv(folder / ".env") | dict(os.environ)
        for key, value in metadata.items():
            variables[f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}"] = str(value)
        compose = _filled(yaml.safe_load(Path(config).read_text()), variables)
    try:
        return _service(compose, folder)
    except ValueError as error:
        raise ValueError(f"swe-pool cannot run {source}: {error}") from None


@lru_cache(maxsize=8)
def packed(context: Path, dockerfile: str) -> Build:
    if dockerfile == "Dockerfile":
        return build_of(context)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(context, Path(scratch, "context"), symlinks=True)
        (copy / "Dockerfile").unlink(missing_ok=True)
        shutil.copyfile(context / dockerfile, copy / "Dockerfile")
        return build_of(copy)


def _offline(**service: Any) -> dict[str, Any]:
    return {"services": {"default": {**service, "network_mode": "none"}}}


def _service(compose: Any, folder: Path) -> Service:
    services = compose.get("services") if isinstance(compose, dict) else None
    if not (services and isinstance(services, dict)):
        raise ValueError("it has no services")
    if len(services) > 1:
        raise ValueError(f"a lease is one container, and it has the services {', '.join(services)}")
    ((name, service),) = services.items()
    _allow_only(service or {}, *_OBEYED, *_HARMLESS)
    if not (service and (service.get("image") or service.get("build"))):
        raise ValueError(f"the service {name} has no image and no build")
    command = " ".join(_words(service.get("entrypoint")) + _words(service.get("command")))
    if not _IDLE.fullmatch(command):
        raise ValueError(f"nothing would run its command `{command}`: start it in a sample's setup")
    resources = (service.get("deploy") or {}).get("resources") or {}
    _allow_only(resources.get("reservations") or {}, "cpus", "memory")
    _allow_only(limits := resources.get("limits") or {}, "cpus", "memory")
    cpus = service.get("cpus") or limits.get("cpus")
    options = {
        "cwd": service.get("working_dir") or IMAGES_FOLDER,
        "env": _environment(service, folder),
        "network": _network(service, compose.get("networks") or {}),
        "memory": service.get("mem_limit") or limits.get("memory"),
        "cpus": float(cpus) if cpus else None,
    }
    if build := service.get("build"):
        build = {"context": build} if isinstance(build, str) else build
        _allow_only(build, "context", "dockerfile", "no_cache", "pull")
        context = (folder / build.get("context", ".")).resolve()
        options["build"] = packed(context, build.get("dockerfile", "Dockerfile"))
    else:
        options["image"] = service["image"]
    user = service.get("user")
    return Service(name, None if user is None else str(user), options)


def _allow_only(settings: Mapping[str, Any], *known: str) -> None:
    asked = (key for key, value in settings.items() if value and not key.startswith("x-"))
    if unknown := [key for key in asked if key not in known]:
        raise ValueError(f"a lease has no {', '.join(unknown)}")


def _words(command: str | list[Any] | None) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))


def _network(service: Mapping[str, Any], networks: Mapping[str, Any]) -> str:
    """Docker's bridge also reaches the host and its neighbours, which `public` does not."""
    if mode := service.get("network_mode"):
        if mode not in ("none", "bridge", "default"):
            raise ValueError(f"a lease has no network_mode {mode}")
        return "none" if mode == "none" else "public"
    joined = [networks.get(name) or {} for name in service.get("networks") or ["default"]]
    for network in joined:  # Others' networks and drivers' options may be narrower than they look.
        _allow_only(network, "internal", "driver", "name")
    return "none" if all(network.get("internal") for network in joined) else "public"


def _environment(service: Mapping[str, Any], folder: Path) -> dict[str, str]:
    found, files = dict[str, str](), service.get("env_file") or []
    for name in [files] if isinstance(files, str) else files:
        if not (isinstance(name, str) and (folder / name).is_file()):
            raise ValueError(f"its env_file {name} is not a file")
        found |= _dotenv(folder / name)
    given = service.get("environment") or {}
    if isinstance(given, list):
        pairs = (each.partition("=") for each in given)
        given = {name: value if equals else None for name, equals, value in pairs}
    for name, value in given.items():
        if value is not None:
            found[name] = str(value).lower() if isinstance(value, bool) else str(value)
        elif name in os.environ:
            found[name] = os.environ[name]
    return found


def _dotenv(path: Path) -> dict[str, str]:
    return {name: value for name, value in dotenv_values(path).items() if value is not None}


def _filled(node: Any, variables: Mapping[str, str]) -> Any:
    """Variables go in after the parsing, so that a sample's text cannot add a setting."""

    def fill(match: re.Match[str]) -> str:
        dollar, bare, braced, colon, operator, other = match.groups()
        value = variables.get(bare or braced or "")
        is_set = bool(value) if colon else value is not None
        if operator == "?" and not is_set:
            raise ValueError(f"the compose file needs the variable {braced}: {other}")
        if operator == "+":
            return other if is_set else ""
        return dollar or (value if is_set else other) or ""

    if isinstance(node, dict):
        return {key: _filled(value, variables) for key, value in node.items()}
    if isinstance(node, list):
        return [_filled(each, variables) for each in node]
    return _VARIABLE.sub(fill, node) if isinstance(node, str) else node
