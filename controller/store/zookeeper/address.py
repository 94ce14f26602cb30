"""Parses `zookeeper.connect`: an ensemble's servers, and the chroot that stands for `/`."""

import re
from typing import NamedTuple

from common.settings import ConfigError
from controller.store.digest import DigestConfig
from controller.store.paths import is_legal
from host.network import Address

DEFAULT_PORT = 2181

# Every path of a write begins with the chroot, and `operations.size_bytes` allows this much for it.
MAX_CHROOT_BYTES = 200

_SERVER = re.compile(
    r"(?:\[([0-9a-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*\.?))(?::(\d{1,5}))?", re.ASCII
)


class Ensemble(NamedTuple):
    """Where ZooKeeper is, and how to log in to it."""

    servers: tuple[Address, ...]
    chroot: str  # empty, or a path
    digest: DigestConfig

    def __str__(self) -> str:
        return ",".join(map(str, self.servers)) + self.chroot

    def absolute(self, path: str) -> str:
        """Return one of our paths as the servers know it, with the chroot in front."""
        return self.chroot if self.chroot and path == "/" else self.chroot + path


def parse_ensemble(connect: str, digest: DigestConfig | None = None) -> Ensemble:
    """Parse a value like host1:2181,host2:2181/chroot. Raises ConfigError."""

    def invalid(cause: str) -> ConfigError:
        return ConfigError(
            f"Invalid value {connect!r} for zookeeper.connect: {cause}; "
            "expected something like host1:2181,host2:2181/chroot"
        )

    hosts, _, below = connect.strip().partition("/")
    servers = []
    for text in map(str.strip, hosts.split(",")):
        match = _SERVER.fullmatch(text.lower())
        port = int(match[3] or DEFAULT_PORT) if match else 0
        if not match or not 0 < port < 65536:
            raise invalid(f"{text!r} is not a host and a port")
        servers.append(Address(match[1] or match[2], port))
    chroot = f"/{below}" if below else ""
    if chroot and (not is_legal(chroot) or "," in chroot):
        raise invalid(f"{chroot!r} is not a ZooKeeper path that follows the last server")
    if len(chroot.encode()) > MAX_CHROOT_BYTES:
        raise invalid(f"a chroot is limited to {MAX_CHROOT_BYTES} bytes")
    return Ensemble(tuple(servers), chroot, digest or DigestConfig({}))
