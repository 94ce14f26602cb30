"""Kafka's wire protocol and record format. Nothing here does I/O."""
