"""All the groups together, as only the code that starts a server sees them."""

from pydantic_settings import BaseSettings, SettingsConfigDict

from pool_server.config import node, server
from pool_server.config.docker import DockerSettings
from pool_server.config.gateway import GatewaySettings
from pool_server.config.kubernetes import KubernetesSettings
from pool_server.config.rootless import RootlessSettings


class Settings(
    BaseSettings,
    KubernetesSettings,
    RootlessSettings,
    DockerSettings,
    GatewaySettings,
    node.RecordSettings,
    node.PoolSettings,
    node.GradingSettings,
    node.LeaseSettings,
    node.NodeSettings,
    server.ProcessSettings,
):
    """Serve a pool. Every flag has a SWE_POOL_* variable, which can stand in a .env file:
    --lease-ttl is SWE_POOL_LEASE_TTL. Sizes take a unit, as in 512m or 4g."""

    model_config = SettingsConfigDict(
        env_prefix="SWE_POOL_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
    )


GROUPS = (
    server.ProcessSettings,
    server.AccessSettings,
    server.QueueSettings,
    node.NodeSettings,
    node.LeaseSettings,
    node.ContainerSettings,
    node.GradingSettings,
    node.WarmSettings,
    node.ImageSettings,
    node.RecordSettings,
    node.RuntimeSettings,
    DockerSettings,
    RootlessSettings,
    KubernetesSettings,
    GatewaySettings,
)
"""In the order of `--help`."""
