"""The cluster's metadata as typed values, and the typed ways to read and change it.

This is the interface through which brokers and commands use the store, as Kafka's do through
KafkaZkClient. They hand a `StoreSession` to these modules, and never read or write a znode
themselves. `metadata_store` and `takeover` are for the controller alone.
"""
