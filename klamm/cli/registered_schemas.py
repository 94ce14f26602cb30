"""Gives a broker the registry's schemas, for the topics whose records it validates."""

from broker.handlers.records.schema_validation import RegisteredSchemas
from broker.node import BrokerNode
from serdes.prefix import SchemaKey


def open_schemas(broker: BrokerNode) -> RegisteredSchemas:
    """A broker calls this at the first such record."""
    return _SchemasOnDemand(broker)


class _SchemasOnDemand:
    """Knows no schema until it first catches up, which loads the registry's code on a thread."""

    def __init__(self, broker: BrokerNode) -> None:
        self._broker = broker
        self._schemas: RegisteredSchemas | None = None

    def has(self, subject: str, schema: SchemaKey) -> bool:
        return self._schemas is not None and self._schemas.has(subject, schema)

    async def catch_up(self) -> bool:
        if not self._schemas:
            await self._broker.wiring.host.preload("klamm.cli.registry.topic_schemas")
            from klamm.cli.registry.topic_schemas import TopicSchemas

            self._schemas = self._schemas or TopicSchemas(self._broker)  # another may be first
        return await self._schemas.catch_up()
