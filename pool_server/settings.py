"""Every setting of the server. Each is a flag, a `SWE_POOL_*` variable and a line of `.env`."""

import ipaddress
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pool_protocol.wire import Environment, Seconds, Size, Wait
from pool_server.runtime.kubernetes.settings import KubernetesSettings

_CORES = os.cpu_count() or 1
_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
MIN_MEMORY = 32 << 20


def _items(value: Any) -> Any:
    """Lists are separated by commas, and their flags may be repeated."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        return json.loads(value)
    parts = [value] if isinstance(value, str) else value
    return [item.strip() for part in parts for item in str(part).split(",") if item.strip()]


def _networks(value: Any) -> Any:
    return [ipaddress.ip_network(item, strict=False) for item in _items(value)]


def _variables(value: Any) -> Any:
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("{") else _items(value)
    if isinstance(value, dict):
        return value
    if any("=" not in item for item in value):
        raise ValueError("each must have the form NAME=VALUE")
    return dict(item.split("=", 1) for item in value)


def _isolated(network: str) -> str:
    if network == "host" or ":" in network:
        raise ValueError("a lease needs a network of its own: bridge, none, or one that you made")
    return network


def _state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "swe-pool"


Network = Annotated[str, Field(min_length=1), AfterValidator(_isolated)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_items)]
Positive = Annotated[int, Field(ge=1)]
Memory = Annotated[Size, Field(ge=MIN_MEMORY)]
Cpus = Annotated[float, Field(ge=0.01, allow_inf_nan=False)]


class Settings(BaseSettings, KubernetesSettings):
    model_config = SettingsConfigDict(
        env_prefix="SWE_POOL_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        populate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(18090, ge=0, le=65535)
    """The port to listen on. 0 takes a free one."""
    state_dir: Path = Field(default_factory=_state_dir)
    """Where leases, replies and logs are kept, for one server at a time. Default: `swe-pool`
    under the XDG state folder."""
    pool_name: str | None = Field(None, pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$")
    """The label of this pool's containers. No two pools on an engine may share it. Default:
    derived from the host name and the state folder's path."""
    tasks: str | None = None
    """A file or dataset of task rows, which gives each instance its test lists."""
    on_exit: Literal["keep", "remove"] = "keep"
    """What SIGTERM does to leases: keep them for a restart, or remove them."""
    grace: Wait = 30
    """Seconds that calls in flight get after SIGTERM. Default: 30, or 1 on a gateway."""
    exit_with_stdin: bool = False
    """Stop as on SIGTERM when stdin ends, so that the pool ends with whatever started it."""
    url_file: Path | None = None
    """A file to write the pool's URL to, once it serves."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` adds a line for every call."""
    log_format: Literal["auto", "json", "console"] = "auto"
    """`auto` is readable on a terminal and JSON elsewhere."""

    token: SecretStr | None = None
    """The token that callers must send. Prefer the variable: `ps` shows flags."""
    read_token: SecretStr | None = None
    """A second token that can only look: for Prometheus and the live page."""
    allow_from: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_networks)] = []
    """Addresses or CIDR ranges that are let in with no token."""
    no_auth: bool = False
    """Let everyone in, even on an address that is not loopback."""
    max_body: Size = 64 << 20
    """The largest request, and so the largest upload."""
    max_output: Annotated[Size, Field(ge=1024)] = 8 << 20
    """How much of a command's output is returned: its head and its tail."""

    max_containers_per_node: Positive = max(4, min(16 * _CORES, _MEMORY >> 29, 900))
    """The most containers at once, warm ones and those being removed included. Default: 16 a
    core, or one for each 512 MiB if that is fewer, and at most 900."""
    lease_ttl: Seconds = 900
    """Seconds without a call after which a lease expires."""
    queue_wait: Wait = 240
    """Seconds that a request waits for a slot, unless it says otherwise."""
    max_queue: Annotated[int, Field(ge=0)] = 4096
    """The most rollout requests that may wait for a slot. As many evaluations may."""
    max_creates: Positive = min(max(4, _CORES), 32)
    """Containers being started at once. Default: one a core, from 4 to 32."""
    max_removals: Positive = min(max(2, _CORES // 2), 16)
    """Containers being removed at once. Default: half as many. Ten times that on Kubernetes."""
    warm_per_image: Annotated[int, Field(ge=0)] = 4
    """The most warm containers that demand alone starts for an image. 0 leaves only `/prewarm`."""
    warm_ttl: Seconds = 300
    """Seconds after an image's last use at which its warm containers go."""
    outage_patience: Wait = 100
    """Seconds for which a diff or an evaluation waits out an engine fault."""

    runtime: Literal["docker", "kubernetes"] = "docker"
    """What runs the containers. Podman counts as `docker`, through its socket."""
    docker_host: str | None = None
    """The engine, as `unix://` or `tcp://`. Default: `DOCKER_HOST`, else the usual socket."""
    oci_runtime: str | None = None
    """A runtime that the engine knows, such as gVisor's `runsc`."""
    cap_add: Words = []
    """Capabilities for every container, such as `SYS_ADMIN` for browser tasks."""
    env: Annotated[Environment, NoDecode, BeforeValidator(_variables)] = {}
    """Variables for every command and script, as `NAME=VALUE` or a JSON object."""
    network: Network = "bridge"
    """The network of a rollout's lease. `none` cuts it off."""
    eval_network: Network = "bridge"
    """The network of an evaluation and of a `setup` script."""
    allow_networks: Annotated[list[Network], NoDecode, BeforeValidator(_items)] = []
    """Networks that a request may ask for, besides its default and `none`."""
    memory: Memory = min(8 << 30, _MEMORY)
    """A container's memory limit. Default: 8g, or all that the machine has."""
    max_memory: Memory | None = None
    """The most that a request may ask for. Default: the same as `--memory`."""
    cpus: Cpus = 4
    """A container's CPU limit, in cores."""
    max_cpus: Cpus | None = None
    """The most that a request may ask for. Default: the same as `--cpus`."""
    pids_limit: Annotated[int, Field(ge=32)] = 4096
    """The most processes and threads in a container."""
    hide_future: bool = False
    """Remove later git history from a rollout's container, unless the request says otherwise."""
    protect_tests: bool = False
    """Leave a patch's changes to tests and their hooks out, unless the request says otherwise."""
    setup_timeout: Seconds = 1800
    """Seconds that a `setup` script may take."""
    hosted_timeout: Seconds = 120
    """Seconds that a hosted server gets to answer `/health`."""

    max_pulls: Annotated[int, Field(ge=1, le=16)] = 3
    """Images being pulled at once."""
    registry_mirror: str | None = None
    """A registry to try first for Docker Hub's images, as `HOST[:PORT][/PATH]`."""
    disk_budget: Size | None = None
    """The most that the images this pool pulled or made may add up to. Default: no limit."""
    min_free_disk: Size = 2 << 30
    """With less than this free on the engine's disk, new containers and pulls are refused."""
    reply_ttl: Seconds = 3600
    """Seconds for which an `Idempotency-Key` is remembered."""
    reply_budget: Size = 256 << 20
    """The most that stored replies may add up to."""
    record_ttl: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 7 * 24 * 3600
    """Seconds for which records of leases, and evaluation logs, are kept."""
    record_budget: Size = 1 << 30
    """The most that records of leases may add up to."""
    log_budget: Size = 4 << 30
    """The most that evaluation logs may add up to."""
    max_log: Annotated[Size, Field(ge=1024)] = 512 << 20
    """The longest evaluation log. A script that prints more is not resolved."""

    exec_server_urls: Words = []
    """Be a gateway to these pools, and run no containers."""
    node_token: SecretStr | None = None
    """The token that a gateway sends to its pools. Default: the same as `--token`."""

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @model_validator(mode="after")
    def _keeps_strangers_out(self) -> Self:
        if not (self.on_loopback or self.token or self.allow_from or self.no_auth):
            raise ValueError(
                f"on {self.host}, anyone who can reach this machine could run code on it: set "
                "SWE_POOL_TOKEN, or name the workers' addresses with --allow-from "
                "(SWE_POOL_ALLOW_FROM), or pass --no-auth"
            )
        if self.no_auth and (self.token or self.allow_from):
            raise ValueError("--no-auth lets everyone in: drop it, or the token and --allow-from")
        if any(t and not t.get_secret_value().strip() for t in (self.token, self.read_token)):
            raise ValueError("a token must be more than white space")
        if self.read_token and self.read_token == self.token:
            raise ValueError("SWE_POOL_READ_TOKEN must differ from SWE_POOL_TOKEN")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
