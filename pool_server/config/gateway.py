"""The settings of a gateway."""

from pydantic import SecretStr

from pool_server.config.group import Words
from pool_server.config.server import AccessSettings, QueueSettings


class GatewaySettings(AccessSettings, QueueSettings):
    """Gateway"""

    exec_server_urls: Words = []
    """Be a gateway to these pools, and run no containers."""
    node_token: SecretStr | None = None
    """The token that a gateway sends to its pools. Default: the same as `--token`."""
