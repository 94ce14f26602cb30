"""Gives a broker the registry's schemas, for the topics whose records it validates."""

from broker.handlers.records.schema_validation import RegisteredSchemas
from broker.node import BrokerNode


def open_schemas(broker: BrokerNode) -> RegisteredSchemas:
    """A broker calls this at the first such record, and only then loads the registry's code."""
    from klamm.cli.registry.topic_schemas import TopicSchemas

    return TopicSchemas(broker)
