"""Real brokers for tests: `KafkaBroker` and `KafkaCluster`, which are context managers.

The pytest fixtures `kafka_broker` and `kafka_cluster` are instances of them. This package runs in
users' processes, so it imports nothing of the server, which runs in a child process.
"""

from klamm.testing._brokers import KafkaBroker, KafkaCluster, Record
from klamm.testing._child import BrokerError

__all__ = ["BrokerError", "KafkaBroker", "KafkaCluster", "Record"]
