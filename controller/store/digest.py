"""The properties by which a broker proves itself to ZooKeeper, and keeps others out."""

from collections.abc import Mapping

from client.network.security import SecuritySettings, secret
from common.settings import ConfigError, boolean, string

DECOY_KEY = "/klamm/decoy_key"  # a secret from which unknown users get their salts


class DigestConfig(SecuritySettings):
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
