"""Kafka Connect's REST API. A call only reads or changes the stores, so any worker can serve it."""
