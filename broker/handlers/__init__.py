"""The handlers of Kafka's APIs, which together are Kafka's `KafkaApis`.

Each reads from top to bottom: authorize, validate, act, answer. `broker/api_table.py` lists them.
"""
