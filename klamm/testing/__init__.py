"""Real servers for tests: the context managers `KafkaBroker`, `KafkaCluster` and `SchemaRegistry`.

The pytest fixtures, like `kafka_broker`, are instances of them.
This package runs in users' processes, so it imports nothing of the server, which runs in a child.
"""

from klamm.testing._brokers import KafkaBroker, KafkaCluster, LeftoverClientWarning, Record
from klamm.testing._child import BrokerError
from klamm.testing._schema_registry import SchemaRegistry
from klamm.testing._security import Acl, ClientSettings

__all__ = [
    "Acl",
    "BrokerError",
    "ClientSettings",
    "KafkaBroker",
    "KafkaCluster",
    "LeftoverClientWarning",
    "Record",
    "SchemaRegistry",
]
