"""Avro schemas, read and printed as Apache Avro 1.12 for Java does it."""
