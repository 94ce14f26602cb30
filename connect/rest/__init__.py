"""Kafka Connect's REST API. Every call reads or changes the tables, so any worker can serve it."""
