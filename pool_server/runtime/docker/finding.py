"""Which engine to use: the one that the `docker` command would."""

import os
import ssl
from pathlib import Path

import docker.errors
import docker.utils
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.tls import TLSConfig

from pool_protocol.errors import PoolError

DEFAULT_SOCKET = "/var/run/docker.sock"


def find_engine(named: str | None) -> tuple[str, TLSConfig | None]:
    """Its address, and the TLS files for it. `named` is --docker-host."""
    if host := named or os.environ.get("DOCKER_HOST"):
        return host, None if host.startswith("unix:") else _tls_of_the_environment()
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name and name != "default":
        return _of_context(name)
    return f"unix://{usable_socket() or DEFAULT_SOCKET}", None


def usable_socket() -> str | None:
    """The usual one, or else rootless Docker's."""
    rootless = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}", "docker.sock")
    return next(
        (each for each in (DEFAULT_SOCKET, str(rootless)) if os.access(each, os.W_OK)), None
    )


def tls_for(config: TLSConfig) -> tuple[TLSConfig, ssl.SSLContext]:
    """For docker-py and for asyncio. The engine's certificate is always checked."""
    try:
        context = ssl.create_default_context(cafile=config.ca_cert)
        if config.cert:
            context.load_cert_chain(*config.cert)
    except OSError as error:
        raise _unusable(error) from error
    return TLSConfig(config.cert, config.ca_cert, verify=True), context


def _of_context(name: str) -> tuple[str, TLSConfig | None]:
    cure = "choose another with `docker context use`, or name the engine with --docker-host"
    try:
        context = ContextAPI.get_context(name)
    except Exception as error:  # docker-py raises the base class.
        raise PoolError(f"the Docker context {name} cannot be read ({error}): {cure}") from error
    if not (context and context.Host):
        raise PoolError(f"the Docker context {name} does not exist: {cure}")
    if not context.Host.startswith(("unix:", "tcp:")):
        raise PoolError(f"the Docker context {name} is not unix:// or tcp://: {cure}")
    return context.Host, context.TLSConfig


def _tls_of_the_environment() -> TLSConfig | None:
    try:
        found: TLSConfig | None = docker.utils.kwargs_from_env().get("tls")
    except docker.errors.TLSParameterError as error:
        raise _unusable(error) from error
    return found


def _unusable(error: Exception) -> PoolError:
    return PoolError(f"cannot use the TLS files in DOCKER_CERT_PATH or the context: {error}")
