"""A klamm and a Kafka on ZooKeeper with the same properties, open or with logins and ACLs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.harness.ports import free_port
from tests.harness.security import jaas
from tests.harness.servers.broker import Broker
from tests.harness.servers.kafka import Kafka
from tests.harness.servers.zookeeper import ZooKeeper

PASSWORD = "alice-secret"

_BOTH = {
    "broker.id": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.max.size": 2,
    "offsets.retention.check.interval.ms": 86_400_000,
}
_SECURED = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "super.users": "User:ANONYMOUS",
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config": jaas("PLAIN", user_alice=PASSWORD),
    "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": jaas("SCRAM-SHA-256"),
}
# With one thread of each kind, an answer proves that Kafka has seen every earlier request.
_KAFKA = {
    "num.network.threads": 1,
    "num.io.threads": 1,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "controlled.shutdown.enable": False,
}


class Place(NamedTuple):
    address: str
    login_address: str  # empty on an open broker
    data: str


def _configure(server: Broker | Kafka, secured: bool) -> Place:
    server.properties |= _BOTH
    login_address = f"127.0.0.1:{free_port()}" if secured else ""
    if secured:
        server.properties |= _SECURED
        server.properties["listeners"] += f",SASL_PLAINTEXT://{login_address}"
    return Place(server.address, login_address, str(server.data))


@contextmanager
def klamm(directory: Path, secured: bool) -> Iterator[Place]:
    broker = Broker(directory / "klamm")
    place = _configure(broker, secured)
    with broker:
        yield place


@contextmanager
def kafka(directory: Path, secured: bool) -> Iterator[Place]:
    with ExitStack() as stack:
        zookeeper = stack.enter_context(ZooKeeper(directory / "zookeeper", {"forceSync": "no"}))
        broker = Kafka(directory / "kafka", _KAFKA, zookeeper=zookeeper)
        place = _configure(broker, secured)
        stack.callback(broker.kill)  # a clean stop would flush every log
        broker.start()
        yield place
