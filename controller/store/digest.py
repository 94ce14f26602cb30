"""The properties by which a broker logs in to ZooKeeper, and locks its znodes against others."""

from collections.abc import Mapping

from client.network.security import SecuritySettings
from common.settings import ConfigError, boolean, secret, string


class DigestConfig(SecuritySettings):
    """A user and password for ZooKeeper's digest scheme. Raises ConfigError if one is missing."""

    username = string("zookeeper.digest.username", None, "The brokers' name in the digest scheme.")
    password = secret("zookeeper.digest.password", "Its password. All brokers have the same.")
    set_acl = boolean(
        "zookeeper.set.acl", False, "Whether only that user may change znodes, or read credentials."
    )

    def __init__(self, given: Mapping[str, str]) -> None:
        super().__init__(given)
        both = "zookeeper.digest.username and zookeeper.digest.password"
        if bool(self.username) != bool(self.password):
            raise ConfigError(f"Set both of {both}, or neither")
        if self.set_acl and not self.username:
            raise ConfigError(f"zookeeper.set.acl needs {both}")
        if ":" in (self.username or ""):
            raise ConfigError("zookeeper.digest.username cannot hold a colon")
