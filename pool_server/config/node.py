"""The settings of a pool that runs containers."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import NoDecode

from pool_protocol.fields import ImageName, Seconds, Size, Variables
from pool_protocol.network import NONE, PUBLIC, AllowList
from pool_protocol.state_home import default_folder
from pool_server.config.group import Group, Words, items
from pool_server.config.server import MEMORY, QueueSettings

MIN_MEMORY = 32 << 20
MIN_DISK = 16 << 20


def _variables(value: Any) -> Any:
    if isinstance(value, str):
        value = [value] if value.lstrip().startswith("{") else items(value)
    if isinstance(value, dict):
        return value
    found: dict[str, Any] = {}
    for item in value:
        if item.lstrip().startswith("{"):
            found |= json.loads(item)
        elif "=" in item:
            found.update([item.split("=", 1)])
        else:
            raise ValueError("each must have the form NAME=VALUE")
    return found


def _isolated(network: str) -> str:
    if network == "host" or ":" in network:
        raise ValueError(
            "a lease needs a network of its own: none, public, bridge, or one that you made"
        )
    return network


Network = Annotated[str, Field(min_length=1), AfterValidator(_isolated)]
Networks = Annotated[list[Network], NoDecode, BeforeValidator(items)]
Memory = Annotated[Size, Field(ge=MIN_MEMORY)]
DiskSize = Annotated[Size, Field(ge=MIN_DISK, le=1 << 50)]
Cpus = Annotated[float, Field(ge=0.01, allow_inf_nan=False)]


class NodeSettings(Group):
    """Node"""

    pool_name: str | None = Field(None, pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$")
    """The label of this pool's containers. No two pools on an engine may share it. Default:
    derived from the host name and the state folder's path."""
    state_dir: Path = Field(
        default_factory=lambda given: default_folder("swe-pool", given.get("pool_name"))
    )
    """Where leases, replies and logs are kept, for one server at a time. Default: `swe-pool@HOST`
    under the XDG state folder."""
    tasks: Words = []
    """Files, folders or Hub datasets of tasks, which requests may then name by `instance_id`."""
    runtime: Literal["docker", "rootless", "kubernetes"] | None = None
    """What runs the containers. Podman counts as `docker`, through its socket. Default: what this
    pool ran on before, else `docker` if this user has it, else `rootless`."""
    on_exit: Literal["keep", "remove"] = "keep"
    """What SIGTERM does to leases: keep them for a restart, or remove them."""


class LeaseSettings(Group):
    """Leases"""

    lease_ttl: Seconds = 900
    """Seconds without a call after which a lease expires."""
    max_output: Annotated[Size, Field(ge=1024)] = 8 << 20
    """How much of a command's output is returned: its head and its tail."""
    hosted_timeout: Seconds = 120
    """Seconds that a hosted server gets to answer `/health`."""


class ContainerSettings(Group):
    """Containers"""

    env: Annotated[Variables, NoDecode, BeforeValidator(_variables)] = {}
    """Variables for every command and script, as `NAME=VALUE` or a JSON object."""
    network: Network = NONE
    """The network of a rollout's lease: `none`, `public`, or one of the engine's."""
    eval_network: Network = PUBLIC
    """The network of an evaluation, a `setup` script and a lease with a `port`."""
    allow_networks: Networks = [PUBLIC, "allow", "bridge"]
    """What a request may ask for, besides its default and `none`. `allow` means allow lists.
    Default: `public,allow,bridge`."""
    memory: Memory = min(8 << 30, MEMORY)
    """A container's memory limit. Default: 8g, or all that the machine has."""
    max_memory: Memory | None = None
    """The most that a request may ask for. Default: the same as `--memory`."""
    cpus: Cpus = 4
    """A container's CPU limit, in cores. It sees no more than that."""
    max_cpus: Cpus | None = None
    """The most that a request may ask for. Default: the same as `--cpus`."""
    disk: DiskSize = 10 << 30
    """What a container may write. Default: 10g, or a quarter of a smaller disk."""
    max_disk: DiskSize | None = None
    """The most that a request may ask for. Default: no limit."""
    hide_future: bool = True
    """Remove later git history from a rollout's container, unless the request says otherwise."""
    parser_image: ImageName = "python:3.12-slim"
    """Where a log parser that comes with a task runs. It needs bash and Python 3.10 or newer."""
    setup_timeout: Seconds = 1800
    """Seconds that a `setup` script may take."""


class RuntimeSettings(Group):
    """Every runtime"""

    cap_add: Words = []
    """Capabilities for every container, such as `SYS_ADMIN` for browser tasks."""
    network_allow: Annotated[AllowList | None, NoDecode, BeforeValidator(items)] = None
    """What `public` reaches besides the internet, as `HOST[:PORT]` or `CIDR[:PORT]`. Default: the
    proxies and package indexes in the server's environment and in `--env`."""
    pids_limit: Annotated[int, Field(ge=32)] = 4096
    """The most processes and threads in a container."""


class GradingSettings(Group):
    """Grading"""

    protect_tests: bool = True
    """Leave a patch's changes to tests and their hooks out, unless the request says otherwise."""
    confirm: bool = True
    """Run a patch that passed once more, to catch a forgery, unless the request says otherwise."""
    max_log: Annotated[Size, Field(ge=1024)] = 512 << 20
    """The longest evaluation log. A script that prints more is not resolved."""


class WarmSettings(Group):
    """Warm containers"""

    warm_per_image: Annotated[int, Field(ge=0)] = 4
    """The most warm containers that demand alone starts for an image. 0 leaves only `/prewarm`."""
    warm_ttl: Seconds = 300
    """Seconds after an image's last use at which its warm containers go."""


class ImageSettings(Group):
    """Images"""

    allow_builds: bool = False
    """Build a Dockerfile that comes in a request. Those of `--tasks` are built in any case."""
    build_network: Network = "bridge"
    """The engine's network for the steps of a build, or `none`. The pool cannot filter it."""
    disk_budget: Size | None = None
    """The most that the images this pool pulled or made may add up to. Default: no limit."""
    min_free_disk: Size = 2 << 30
    """With less than this free on the engine's disk, new containers and pulls are refused."""


class RecordSettings(Group):
    """Records"""

    record_ttl: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 7 * 24 * 3600
    """Seconds for which records of leases, and evaluation logs, are kept."""
    record_budget: Size = 8 << 30
    """The most that records of leases may add up to."""
    log_budget: Size = 4 << 30
    """The most that evaluation logs may add up to."""
    reply_budget: Size = 256 << 20
    """The most that stored replies may add up to."""


class PoolSettings(ImageSettings, WarmSettings, ContainerSettings, QueueSettings):
    """The groups that `NodePool` hands on to its parts."""
