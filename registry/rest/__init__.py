"""The REST API of Confluent's Schema Registry, and who may call it."""
