"""The properties of TLS and SASL on a broker's listeners.

A listener's own `listener.name.<name>.<property>` takes the place of `<property>` (KIP-103). A
security property that would have no effect stops the start, because whoever set it believes that
something is protected.
"""

import re
from collections.abc import Mapping
from typing import Any

from client.network.security import MECHANISMS, PROTOCOLS, SecuritySettings, TlsConfig
from common.settings import (
    ConfigError,
    Setting,
    choice,
    integer,
    items,
    one_of,
    secret,
    suggestion,
)

_OVERRIDE = re.compile(r"listener\.name\.([^.]+)\.(?:(plain|scram-sha-256|scram-sha-512)\.)?(.*)")
# The names of security properties, whether or not klamm has them.
_GUARDED = re.compile(
    r"(listener\.name\..*\.|zookeeper\.)?(ssl|sasl|digest|principal\.builder)\..*|"
    r"(listener\.name\..*\.)?connections\.max\.reauth\.ms|"
    r"delegation\.token\..*|security\.providers"
)
_OFF = ("", "0", "false", "none")

JAAS = "sasl.jaas.config"


class LoginConfig(SecuritySettings):
    """How clients, and brokers among themselves, prove who they are."""

    inter_broker_protocol = choice(
        "security.inter.broker.protocol",
        "",
        "Names the brokers' listener by its protocol.",
        PROTOCOLS,
    )
    inter_broker_mechanism = choice(
        "sasl.mechanism.inter.broker.protocol",
        "",
        "How brokers log in to each other; else by the first mechanism enabled.",
        MECHANISMS,
    )
    mechanisms = items(
        "sasl.enabled.mechanisms",
        (),
        "Some of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.",
        lambda text: one_of(text, MECHANISMS),
    )
    jaas_config = secret(JAAS, "PLAIN's users, and the broker's own username and password.")
    client_auth = choice(
        "ssl.client.auth",
        "none",
        "Whether a client's certificate is required, requested or neither.",
        ("none", "requested", "required"),
    )
    mapping_rules = Setting(
        "ssl.principal.mapping.rules",
        str,
        "DEFAULT",
        "Turns a certificate's subject into a user's name.",
    )
    timeout_ms = integer(
        "connection.authentication.timeout.ms",
        10_000,
        "How long a connection has for its TLS handshake and its login.",
        least=1,
    )
    max_frame_bytes = integer(
        "sasl.server.max.receive.size", 16 << 10, "The largest request before a login.", least=256
    )
    failure_delay_ms = integer(
        "connection.failed.authentication.delay.ms", 100, "How long a refusal is held back."
    )

    def of_listener(self, listener: str, protocol: str) -> dict[str, str]:
        """Return all properties, with one listener's own in place of the shared ones."""
        prefix = f"listener.name.{listener.lower()}."
        shared = dict(self.given)
        if protocol == "SASL_SSL":
            shared.pop("ssl.client.auth", None)  # as in Kafka, only the listener's own counts here
        own = {n.removeprefix(prefix): v for n, v in self.given.items() if n.startswith(prefix)}
        return shared | own

    def jaas_line(self, listener: str, mechanism: str) -> tuple[str, str]:
        """Return the name of the JAAS property that applies to a mechanism, and its value or ''."""
        prefix = f"listener.name.{listener.lower()}."
        names = f"{prefix}{mechanism.lower()}.{JAAS}", prefix + JAAS, JAAS
        name = next((name for name in names if self.given.get(name)), names[0])
        return name, self.given.get(name, "")

    def check_effect(self, protocols: Mapping[str, str], closed: tuple[str, ...]) -> None:
        """Raise ConfigError for a security property that no listener uses.

        `protocols` has each listener's protocol. `closed` names KRaft's listeners, which klamm does
        not open, and whose properties may stay.
        """
        known = overrides(self.given)
        for name, value in self.given.items():
            match = _OVERRIDE.fullmatch(name)
            listener, plain = (match[1].upper(), match[3]) if match else (None, name)
            if not _GUARDED.fullmatch(name) or value.strip().lower() in _OFF or listener in closed:
                continue
            if "${" in value and "config.providers" in self.given:
                raise ConfigError(f"{name} uses config.providers, which klamm does not have")
            if name in ("zookeeper.digest.username", "zookeeper.digest.password"):
                continue
            if listener and listener not in protocols:
                raise ConfigError(f"{name} is set, but there is no listener named {listener}")
            if name not in known and name not in _DECLARED:
                hint = suggestion(plain, _DECLARED)
                raise ConfigError(f"{name} is set, but klamm does not have it; remove it.{hint}")
            family = plain.partition(".")[0].upper()
            using = [p for n, p in protocols.items() if listener in (None, n)]
            if not any(family in protocol.split("_") for protocol in using):
                which = f"{listener} does not use" if listener else "no listener uses"
                raise ConfigError(f"{name} is set, but {which} {family}; see `listeners`")
            if name == "ssl.client.auth" and "SSL" not in using:
                raise ConfigError(f"With SASL_SSL, set listener.name.<name>.{name}, not {name}")


_DECLARED = TlsConfig.declared | LoginConfig.declared


def overrides(given: Mapping[str, str]) -> dict[str, Setting[Any]]:
    """Return the given properties that belong to a single listener, each with its declaration."""
    matches = filter(None, map(_OVERRIDE.fullmatch, given))
    return {
        match[0]: _DECLARED[match[3]]
        for match in matches
        if match[3] in ((JAAS,) if match[2] else _DECLARED) and ".inter.broker." not in match[3]
    }
