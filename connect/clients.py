"""The properties of a task's clients: the worker's, under `producer.`, `consumer.` or `admin.`,
and over those the connector's, under `producer.override.` and so on.
"""

from collections.abc import Mapping
from typing import Any

from client.config import is_known
from klamm.connector import Option
from protocol import compression
from protocol.settings import MAX_INT


def _number(name: str, default: int, doc: str) -> Option:
    return Option(name, int, default, doc, least=1, most=MAX_INT)


OPTIONS = {
    "producer": (
        Option("compression.type", str, "none", "The codec.", choices=compression.NAMES),
        Option("acks", str, "all", "Every replica in sync.", choices=("all", "-1")),
        _number("batch.size", 256 << 10, "The bytes in a batch."),
        _number("buffer.memory", 8 << 20, "The bytes that may wait for the brokers."),
        _number("delivery.timeout.ms", MAX_INT, "How long to try, before the task fails."),
    ),
    "consumer": (
        Option("group.id", str, None, "In place of connect-<name>."),
        Option("auto.offset.reset", str, "earliest", choices=("earliest", "latest")),
        Option(
            "isolation.level",
            str,
            "read_uncommitted",
            choices=("read_uncommitted", "read_committed"),
        ),
        _number("session.timeout.ms", 10_000, "Until the partitions of a dead task move."),
        _number("max.poll.interval.ms", 300_000, "How long a rebalance waits for a busy task."),
        _number("metadata.max.age.ms", 5000, "How often topics.regex is matched anew."),
    ),
    "admin": (),
}


def under(prefix: str, properties: Mapping[str, str]) -> dict[str, str]:
    """The properties that start with `prefix`, without it."""
    return {k.removeprefix(prefix): v for k, v in properties.items() if k.startswith(prefix)}


def is_supported(role: str, name: str) -> bool:
    return is_known(name) or any(option.name == name for option in OPTIONS[role])


def properties_of(
    role: str, worker: Mapping[str, str], connector: Mapping[str, str]
) -> dict[str, str]:
    common = {name: value for name, value in worker.items() if is_known(name)}
    return common | under(f"{role}.", worker) | under(f"{role}.override.", connector)


def tuning(role: str, properties: Mapping[str, str]) -> dict[str, Any]:
    return {option.name: option.parse(properties.get(option.name)) for option in OPTIONS[role]}
