"""Runs a coordinator's state machines on the partitions of its topic that this broker leads.

Read `shard` first, for what a state machine must do. `runner` drives one of them, and `runtime`
keeps a runner for each partition. This follows Kafka's CoordinatorRuntime. `loader` fills a shard
from its log, `chain` serves requests that take several decisions, and `limits` bounds the state.
"""
