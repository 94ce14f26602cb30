"""Schemas, and the records that are written with them. The registry and its users share this."""
