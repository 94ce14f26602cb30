"""Moves data in, out and between clusters: a Kafka Connect worker, and a mirror."""
