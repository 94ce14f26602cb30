"""Apache Kafka itself: the broker that klamm is compared with, and its command-line tools."""

import base64
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.java import QUICK_START, jars, java
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.requests import describe
from tests.harness.servers.server import Server, as_properties, write_properties
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.wire import Wire

VERSION = "3.9.2"
VERSION_4 = "4.4.0"  # KRaft only; the reference for the new group protocol

_ARTIFACTS = ("kafka_2.13", "kafka-tools", "kafka-streams")
_LOGGING = Path(__file__).with_name("log4j.properties")

# What a lone broker needs, and what klamm's standalone mode has by default.
_ALONE = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
}


def kafka_jars(version: str = VERSION) -> Path:
    """The folder that holds one release's broker, tools and Streams."""
    artifacts = [f"org.apache.kafka:{name}:{version}" for name in _ARTIFACTS]
    return jars(f"kafka-{version}", [*artifacts, "org.slf4j:slf4j-reload4j:1.7.36"])


def java_command(
    main_class: str,
    *args: object,
    version: str = VERSION,
    jvm_options: Sequence[str] = QUICK_START,
    log_level: str = "WARN",
) -> list[object]:
    """The command that runs one of Kafka's programs, which logs to stderr."""
    logging = [f"-Dlog4j.configuration={_LOGGING.as_uri()}", f"-Dlog.level={log_level}"]
    return [java(), *jvm_options, *logging, "-cp", kafka_jars(version) / "*", main_class, *args]


def run_tool(
    main_class: str, *args: object, version: str = VERSION, stdin: str = "", check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Run a tool such as `kafka.tools.DumpLogSegments` to its end, and capture its output."""
    return run(java_command(main_class, *args, version=version), stdin=stdin, check=check)


class Quorum:
    """What the KRaft nodes 1 to `size` share. Each is a broker and a controller."""

    def __init__(self, size: int = 1) -> None:
        # A leading zero byte keeps the id from starting with a dash, like an option.
        self.cluster_id = base64.urlsafe_b64encode(b"\0" + os.urandom(15)).decode().rstrip("=")
        self.controllers = {node: f"127.0.0.1:{free_port()}" for node in range(1, size + 1)}


class Kafka(Server):
    """A single KRaft node, or one of a ZooKeeper (set `broker.id`) or a quorum (set `node.id`).

    Internal topics have one replica unless `properties` says otherwise.
    """

    def __init__(
        self,
        directory: Path | str,
        properties: Mapping[str, object] | None = None,
        version: str = VERSION,
        zookeeper: ZooKeeper | None = None,
        *,
        quorum: Quorum | None = None,
        jvm_options: Sequence[str] = QUICK_START,
    ) -> None:
        super().__init__(directory)
        self._version = version
        self._jvm_options = jvm_options
        self._quorum = quorum or Quorum()
        node_id = int(str((properties or {}).get("node.id", 1)))
        mode = self._on_zookeeper(zookeeper) if zookeeper else self._on_kraft(node_id)
        self.properties = as_properties({"log.dirs": self.data}, _ALONE, mode, properties)
        self._is_kraft = zookeeper is None

    def _on_zookeeper(self, zookeeper: ZooKeeper) -> dict[str, object]:
        return {
            "broker.id": 1,
            "listeners": f"PLAINTEXT://{self.address}",
            "zookeeper.connect": zookeeper.address,
        }

    def _on_kraft(self, node_id: int) -> dict[str, object]:
        voters = self._quorum.controllers
        return {
            "node.id": node_id,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{voters[node_id]}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{node}@{at}" for node, at in voters.items()),
        }

    def prepare(self) -> Path:
        """Write server.properties and, before a KRaft node's first start, format its storage."""
        file = self.directory / "server.properties"
        write_properties(file, as_properties(self.properties))
        first_directory = Path(str(self.properties["log.dirs"]).split(",")[0])
        if self._is_kraft and not (first_directory / "meta.properties").exists():
            arguments = ("format", "-t", self._quorum.cluster_id, "-c", file)
            run_tool("kafka.tools.StorageTool", *arguments, version=self._version)
        return file

    def command(self) -> Sequence[object]:
        return java_command(
            "kafka.Kafka",
            self.prepare(),
            version=self._version,
            jvm_options=self._jvm_options,
            log_level="INFO",
        )

    def accepts_clients(self) -> bool:
        """A broker on ZooKeeper logs its start before the controller has sent it metadata."""
        if self._is_kraft:
            return self.has_logged("Kafka Server started")
        if not self.has_logged("started (kafka.server.KafkaServer)"):
            return False
        with Wire(self.address) as wire:
            cluster = describe(wire)
        known = {broker.node_id for broker in cluster.brokers}
        return {cluster.controller_id, int(self.properties["broker.id"])} <= known
