"""The schema registry: Confluent Schema Registry's REST API, on the topic `_schemas`."""
