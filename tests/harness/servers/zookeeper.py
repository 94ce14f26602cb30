"""A real ZooKeeper server, alone, with ticks short enough for sessions of 400 ms."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.java import QUICK_START, jars, java
from tests.harness.servers.server import Server, as_properties, write_properties

_ARTIFACTS = (
    "org.apache.zookeeper:zookeeper:3.9.3",
    "org.apache.zookeeper:zookeeper-jute:3.9.3",
    "org.slf4j:slf4j-api:1.7.36",
    "org.slf4j:slf4j-simple:1.7.36",
    "io.dropwizard.metrics:metrics-core:4.1.12.1",
    "org.xerial.snappy:snappy-java:1.1.10.5",
    "commons-io:commons-io:2.17.0",
)


def zookeeper_jars() -> Path:
    """The folder that holds the few jars that a server needs."""
    return jars("zookeeper", _ARTIFACTS, transitive=False)


class ZooKeeper(Server):
    """`properties` are those of zoo.cfg. `address` is the value for `zookeeper.connect`."""

    def __init__(
        self, directory: Path | str, properties: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(directory)
        defaults = {
            "dataDir": self.data,
            "clientPort": self.port,
            "clientPortAddress": "127.0.0.1",
            "admin.enableServer": False,
            "tickTime": 200,
            "maxSessionTimeout": 60_000,
            "maxClientCnxns": 0,
        }
        self.properties = as_properties(defaults, properties)

    def command(self) -> Sequence[object]:
        file = write_properties(self.directory / "zoo.cfg", as_properties(self.properties))
        main_class = "org.apache.zookeeper.server.ZooKeeperServerMain"
        return [java(), *QUICK_START, "-cp", zookeeper_jars() / "*", main_class, file]

    def accepts_clients(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                with connection.makefile("rb") as answer:
                    return b"Mode" in answer.read()
        except OSError:
            return False
