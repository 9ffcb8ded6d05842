"""The settings that a node and a gateway both have."""

import ipaddress
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork, SecretStr, model_validator
from pydantic_settings import CliToggleFlag, NoDecode

from pool_protocol.fields import Size, Wait
from pool_server.config.group import Group, Words, items

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def usable_cores() -> int:
    """A batch job, or one of `--processes`, has only some of the machine's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _networks(value: Any) -> Any:
    return [ipaddress.ip_network(item, strict=False) for item in items(value)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


class ProcessSettings(Group):
    """Process"""

    grace: Wait = 30
    """Seconds that calls in flight get after SIGTERM. Default: 30, or 1 on a gateway."""
    processes: Annotated[int, Field(ge=1)] = 1
    """Split the machine among this many pools, where one process cannot keep up with the commands.
    They also take as many ports after `--port`."""
    exit_with_stdin: bool = False
    """Stop as on SIGTERM when stdin ends, so that the pool ends with whatever started it."""
    url_file: Path | None = None
    """A file to write the pool's URL to, once it serves."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` adds a line for every call."""
    log_format: Literal["auto", "json", "console"] = "auto"
    """`auto` is readable on a terminal and JSON elsewhere."""


class AccessSettings(Group):
    """Access"""

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(18090, ge=0, le=65535)
    """The port to listen on. 0 takes a free one."""
    token: SecretStr | None = None
    """The token that callers must send. Prefer the variable: `ps` shows flags."""
    read_token: SecretStr | None = None
    """A second token that can only look: for Prometheus and the live page."""
    allow_from: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_networks)] = []
    """Addresses or CIDR ranges that are let in with no token."""
    allow_hosts: Words = []
    """Names by which those addresses may call the pool, besides the machine's own."""
    no_auth: CliToggleFlag[bool] = False
    """Let everyone in, even on an address that is not loopback."""
    max_body: Size = 64 << 20
    """The largest request."""
    max_upload: Size = 1 << 30
    """The largest file, folder or input to a command, where that is more than `--max-body`."""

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


class QueueSettings(Group):
    """Capacity"""

    max_containers_per_node: Annotated[int, Field(ge=1)] = max(
        4, min(16 * usable_cores(), MEMORY >> 29, 900)
    )
    """The most containers at once, warm ones and those being removed included. Default: 16 a
    core, or one for each 512 MiB if that is fewer, and at most 900."""
    queue_wait: Wait = 240
    """Seconds that a request waits for a slot, unless it says otherwise."""
    max_queue: Annotated[int, Field(ge=0)] = 4096
    """The most rollout requests that may wait for a slot. As many evaluations may."""
    outage_patience: Wait = 100
    """Seconds for which a diff or an evaluation waits out an engine fault."""
