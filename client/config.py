"""A client's properties, under Kafka's names, and the `Cluster` that they describe."""

import re
from collections.abc import Mapping

from client.cluster import Cluster
from client.link import DEFAULT_TIMEOUT_MS
from host import Host
from host.network import Address
from protocol.properties import ConfigError
from protocol.settings import Settings, integer, items, string

_SERVER = re.compile(r"(?:[\w-]+://)?(?:\[([\w:.%]+)\]|([\w.-]+)):([0-9]{1,5})", re.ASCII)


def _parse_server(text: str) -> Address:
    if not (match := _SERVER.fullmatch(text)) or not 0 < int(match[3]) <= 65_535:
        raise ValueError("expected a list of host:port, like 127.0.0.1:9092")
    return Address(match[1] or match[2], int(match[3]))


class ClientConfig(Settings):
    bootstrap_servers = items("bootstrap.servers", (), "The brokers to ask first.", _parse_server)
    client_id = string("client.id", None, "The name that brokers know this client by.")
    request_timeout_ms = integer(
        "request.timeout.ms", DEFAULT_TIMEOUT_MS, "How long to wait for an answer.", least=1
    )


def is_known(name: str) -> bool:
    """Whether `open_cluster` reads this property."""
    return name in ClientConfig.declared


def open_cluster(
    host: Host, properties: Mapping[str, str], client_id: str, *, create_topics: bool = False
) -> Cluster:
    """Raises ConfigError. It connects on demand. `client.id` takes the place of `client_id`."""
    config = ClientConfig(properties)
    if not config.bootstrap_servers:
        raise ConfigError("bootstrap.servers is not set; give it the host:port of a broker")
    return Cluster(
        host,
        config.bootstrap_servers,
        config.client_id or client_id,
        request_timeout_ms=config.request_timeout_ms,
        create_topics=create_topics,
    )
