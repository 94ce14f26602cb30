"""klamm, a Kafka-compatible broker in pure Python."""

__version__ = "0.2.0"
