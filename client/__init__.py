"""An asyncio Kafka client, for brokers that talk to each other and for the tools."""
