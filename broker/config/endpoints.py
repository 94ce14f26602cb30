"""Parses `listeners`, `advertised.listeners` and `listener.security.protocol.map` (KIP-103)."""

import re
from typing import NamedTuple

from client.network.security import PROTOCOLS
from common.settings import ConfigError
from host.network import Address

_LISTENER = re.compile(r"([\w-]+)://(?:\[([0-9a-fA-F:.%\w]+)\]|([\w.-]*)):([0-9]{1,5})", re.ASCII)
EVERYWHERE = ("", "0.0.0.0", "::")  # the hosts that mean all interfaces


class ListenerEndpoint(NamedTuple):
    """A listener's name and address, as in `PLAINTEXT://127.0.0.1:9092` (Kafka's `EndPoint`)."""

    name: str
    address: Address

    def __str__(self) -> str:
        return f"{self.name}://{self.address}"


def parse_listener(text: str) -> ListenerEndpoint:
    if not (match := _LISTENER.fullmatch(text)) or int(match[4]) > 65_535:
        raise ValueError("expected a list of NAME://host:port, like PLAINTEXT://127.0.0.1:9092")
    return ListenerEndpoint(match[1].upper(), Address(match[2] or match[3], int(match[4])))


def parse_mapping(text: str) -> str:
    name, _, protocol = (piece.strip().upper() for piece in text.partition(":"))
    if not name or protocol not in PROTOCOLS:
        raise ValueError("expected a list of NAME:PROTOCOL, like INSIDE:PLAINTEXT")
    return f"{name}:{protocol}"


def by_name(
    setting: str, listeners: tuple[ListenerEndpoint, ...], ignored: tuple[str, ...]
) -> dict[str, Address]:
    """Return the addresses by listener name, less the `ignored`. `setting` is for the error."""
    if len(dict(listeners)) < len(listeners):
        raise ConfigError(f"{setting} uses a name twice; give each listener its own")
    return {name: address for name, address in listeners if name not in ignored}


def protocol_of(name: str, mappings: tuple[str, ...]) -> str:
    """Return a listener's security protocol. One that is named for a protocol needs no mapping."""
    protocol = dict(mapping.split(":") for mapping in mappings).get(name, name)
    if protocol not in PROTOCOLS:
        raise ConfigError(
            f"The listener {name} has no protocol: "
            f"add {name}:PLAINTEXT to listener.security.protocol.map"
        )
    return protocol
