"""Real servers for tests: the context managers `KafkaBroker`, `KafkaCluster` and `SchemaRegistry`.

The pytest fixtures `kafka_broker`, `kafka_cluster` and `schema_registry` are instances of them.
This package runs in users' processes, so it imports nothing of the server, which runs in a child.
"""

from klamm.testing._brokers import KafkaBroker, KafkaCluster, Record
from klamm.testing._child import BrokerError
from klamm.testing._schema_registry import SchemaRegistry

__all__ = ["BrokerError", "KafkaBroker", "KafkaCluster", "Record", "SchemaRegistry"]
