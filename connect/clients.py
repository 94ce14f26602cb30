"""Works out the properties of a task's producer, consumer and admin client.

The worker's properties under `producer.`, `consumer.` or `admin.` come first. A connector may
override them under `producer.override.` and so on (KIP-458).

A connector that names other brokers does not inherit the worker's credentials, unless the operator
has chosen an override policy. Otherwise, whoever can create a connector could collect them.
"""

from collections.abc import Mapping
from typing import Any

from client.network.config import is_known
from common.settings import MAX_INT
from klamm.connector import Option
from protocol.records import compression

_POLICY = "connector.client.config.override.policy"
_CREDENTIALS = ("sasl.jaas.config", "ssl.key")
_ROUTE = (
    *("bootstrap.servers", "security.protocol", "sasl.mechanism"),
    *("ssl.truststore.", "ssl.endpoint."),
)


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
            "read_committed",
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
    """Whether the client in this role (producer, consumer or admin) has such a property."""
    return is_known(name) or any(option.name == name for option in OPTIONS[role])


def properties_of(
    role: str, worker: Mapping[str, str], connector: Mapping[str, str]
) -> dict[str, str]:
    """The properties of one of a connector's clients: the worker's, with the overrides."""
    common = {name: value for name, value in worker.items() if is_known(name)}
    inherited = common | under(f"{role}.", worker)
    overrides = under(f"{role}.override.", connector)
    if not worker.get(_POLICY, "").strip() and _redirects(overrides, inherited):
        inherited = {k: v for k, v in inherited.items() if not k.startswith(_CREDENTIALS)}
    return inherited | overrides


def _redirects(overrides: Mapping[str, str], inherited: Mapping[str, str]) -> bool:
    """Whether a login would go to other brokers than the worker's, or by a less guarded way."""
    return any(
        name.startswith(_ROUTE) and value.strip() != inherited.get(name, "").strip()
        for name, value in overrides.items()
    )


def tuning(role: str, properties: Mapping[str, str]) -> dict[str, Any]:
    """The parsed values of a client's OPTIONS, which are all but those of its connections."""
    return {option.name: option.parse(properties.get(option.name)) for option in OPTIONS[role]}
