"""Which broker properties can be altered while the broker runs: Kafka's DynamicBrokerConfig.

Those that Kafka 3.9 changes live are of three kinds here. klamm applies the first. It stores and
describes the second, for which it has no use. It refuses the third, which protect something: to
accept a new password and go on with the old one would mislead. So no secret is ever stored among a
broker's settings. Where a listener's keystore and truststore are is of the first kind.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

from broker.config.broker_config import ADVERTISED, THROTTLE_RATES, BrokerConfig, check_dynamic
from broker.quotas.limits import LimitConfig
from broker.security.authentication.config import ALTERABLE_STORES
from client.network.security import TlsConfig
from common.settings import (
    ConfigError,
    ConfigType,
    Setting,
    boolean,
    fraction,
    integer,
    items,
    long,
    string,
    suggestion,
)
from controller.metadata.dynamic_config import DynamicConfigManager
from storage.config import BROKER_NAMES, LogConfig, StorageConfig

log = logging.getLogger(__name__)

_OF_STORAGE = (
    *("log.cleaner.backoff.ms", "log.cleaner.dedupe.buffer.size", "log.cleaner.io.buffer.size"),
    "producer.id.expiration.ms",
)
_OF_CONNECTIONS = ("max.connections", "max.connections.per.ip", "max.connections.per.ip.overrides")
_OF_BROKERS = (ADVERTISED, BrokerConfig.retired_brokers.name)
_OF_TOPICS = (names[0] for names in BROKER_NAMES.values())

# The properties whose change takes effect.
DYNAMIC = frozenset((*_OF_TOPICS, *THROTTLE_RATES, *_OF_BROKERS, *_OF_STORAGE, *_OF_CONNECTIONS))

# Kafka lets each of these at most double or halve in one step. They are given with their defaults.
_THREADS = {
    "background.threads": 10,
    "log.cleaner.threads": 1,
    "num.io.threads": 8,
    "num.network.threads": 3,
    "num.recovery.threads.per.data.dir": 1,
    "num.replica.fetchers": 1,
}
_PER_BROKER = ("sasl.", "ssl.", "listener", ADVERTISED)
_LISTENER = r"^listener\.name\.[^.]+\.(?:(?:plain|scram-sha-\d+|gssapi|oauthbearer)\.)?"
_PROTECTING = (
    r"(ssl|sasl)\..*|listeners|listener\.security\.protocol\.map|principal\.builder\.class|"
    r"max\.connections"
)
_NO_EFFECT = "Stored, but without effect."
_OF_TLS = r"listener\.name\.([^.]+)\.(ssl\..*)"
_PASSWORDS = ("ssl.keystore.password", "ssl.key.password", "ssl.truststore.password")


def store_setting(config: BrokerConfig, name: str) -> Setting[Any] | None:
    """Return the declaration, if a name says where one TLS listener's stores are."""
    match = re.fullmatch(_OF_TLS, name)
    is_store = match and match[2] in ALTERABLE_STORES and _has_tls(config, match[1])
    return TlsConfig.declared[match[2]] if match and is_store else None


def without_passwords(
    config: BrokerConfig, old: Mapping[str, str], new: Mapping[str, str]
) -> dict[str, str]:
    """Leave out the stores' passwords that only repeat those in the properties.

    Scripts for Kafka send them along with a new keystore, and they need not be stored.
    """

    def is_repeated(name: str, value: str) -> bool:
        match = re.fullmatch(_OF_TLS, name)
        if not match or match[2] not in _PASSWORDS or not _has_tls(config, match[1]):
            return False
        tls = TlsConfig(config.login.of_listener(match[1], "SSL"))
        fallback = tls.keystore_password if match[2] == "ssl.key.password" else ""
        return value.strip() == (tls.text(match[2]) or fallback)

    return {n: v for n, v in new.items() if old.get(n) == v or not is_repeated(n, v)}


def _has_tls(config: BrokerConfig, listener: str) -> bool:
    return listener.islower() and "SSL" in config.protocols.get(listener.upper(), "")


def _without_effect(name: str) -> Setting[Any] | None:
    """Return the declaration of a property of the second kind, or None for any other name."""

    def number(name: str) -> Setting[float]:
        return Setting(name, float, 0.0, _NO_EFFECT, kind=ConfigType.DOUBLE)

    doc = _NO_EFFECT
    of_listeners: list[Setting[Any]] = [
        integer("num.network.threads", 3, doc, least=1),
        *(string(f"ssl.{x}manager.algorithm", None, doc) for x in ("key", "trust")),
        string("ssl.secure.random.implementation", None, doc),
        *(string(f"sasl.kerberos.{x}", None, doc) for x in ("kinit.cmd", "service.name")),
        long("sasl.kerberos.min.time.before.relogin", 60_000, doc),
        items("sasl.kerberos.principal.to.local.rules", (), doc, str),
        *(number(f"sasl.kerberos.ticket.renew.{x}") for x in ("jitter", "window.factor")),
        *(number(f"sasl.login.refresh.window.{x}") for x in ("jitter", "factor")),
        integer("sasl.login.refresh.buffer.seconds", 300, doc, most=32_767),
        integer("sasl.login.refresh.min.period.seconds", 60, doc, most=32_767),
    ]
    of_brokers: list[Setting[Any]] = [
        *(integer(name, default, doc, least=1) for name, default in _THREADS.items()),
        *(LogConfig.declared[f"compression.{codec}.level"] for codec in ("gzip", "lz4", "zstd")),
        fraction("log.cleaner.io.buffer.load.factor", 0.9, doc),
        number("log.cleaner.io.max.bytes.per.second"),
        *(long(f"log.local.retention.{unit}", -2, doc, least=-2) for unit in ("bytes", "ms")),
        boolean("log.preallocate", False, doc),
        long("log.segment.delete.delay.ms", 60_000, doc),
        items("metric.reporters", (), doc, str),
        integer("remote.fetch.max.wait.ms", 500, doc, least=1),
        long("remote.log.index.file.cache.total.size.bytes", 1 << 30, doc, least=1),
        long("remote.log.manager.copy.max.bytes.per.second", 1, doc, least=1),
        long("remote.log.manager.fetch.max.bytes.per.second", 1, doc, least=1),
        long("replica.alter.log.dirs.io.max.bytes.per.second", 0, doc),
        boolean("transaction.partition.verification.enable", True, doc),
    ]
    plain = re.sub(_LISTENER, "", name)
    candidates = of_listeners + of_brokers if plain == name else of_listeners
    return next((setting for setting in candidates if setting.name == plain), None)


def stored_without_effect(settings: DynamicConfigManager) -> dict[str, Setting[Any]]:
    """Return the properties of the second kind that are stored for this broker or for all."""
    names = {*settings.of_this_broker, *settings.of_all_brokers}
    return {name: setting for name in sorted(names) if (setting := _without_effect(name))}


def check_change(
    config: BrokerConfig,
    settings: DynamicConfigManager,
    old: Mapping[str, str],
    new: Mapping[str, str],
    for_all: bool,
) -> None:
    """Raise ConfigError unless the settings of this broker, or of all, may go from `old` to `new`.

    What stays as it is passes, since Kafka may have stored settings that klamm would refuse.
    """
    for name, value in new.items():
        if old.get(name) == value:
            continue
        if name not in DYNAMIC:
            if not (setting := store_setting(config, name) or _without_effect(name)):
                raise ConfigError(f"Cannot update these configs dynamically: {name}.{_hint(name)}")
            if "PRIVATE KEY" in value:
                raise ConfigError(f"{name} holds a private key, and klamm stores no secrets here.")
            parsed = setting.parse(value)
            if name in _THREADS:
                _check_threads(name, parsed, settings.broker(name) or "")
        if for_all and name.startswith(_PER_BROKER):
            raise ConfigError(f"Set {name} for one broker at a time.")
    check_dynamic(new)
    if ADVERTISED in new:
        config.advertised_by(new)
    for section, names in ((StorageConfig, _OF_STORAGE), (LimitConfig, _OF_CONNECTIONS)):
        for name in new.keys() & names:
            if section.declared[name].parse(new[name]) == 0 and name == "max.connections":
                raise ConfigError(f"{name} must be at least 1, or nobody could connect to undo it.")
    layers = (new, settings.of_this_broker) if for_all else (settings.of_all_brokers, new)
    merged = {**config.given, **layers[0], **layers[1]}
    LimitConfig({name: merged[name] for name in merged.keys() & _OF_CONNECTIONS}, 1)


def _check_threads(name: str, count: int, current: str) -> None:
    before = int(current) if current.strip().isdecimal() else _THREADS[name]
    if before and not before // 2 <= count <= before * 2:
        raise ConfigError(f"{name} can at most be halved or doubled at once, and it is {before}.")


def _hint(name: str) -> str:
    """Name the nearest thing that works, for a property that cannot be altered."""
    for topic_name, names in BROKER_NAMES.items():
        if name == topic_name or name in names:
            return f" Use {names[0]}."
    if name.endswith("max.connection.creation.rate"):
        return " klamm has no such limit. Use max.connections.per.ip."
    if name.endswith(ALTERABLE_STORES):
        return " It needs the prefix listener.name.<name>., for a TLS listener in lower case."
    if re.fullmatch(_PROTECTING, re.sub(_LISTENER, "", name)):
        return " klamm reads it only at its start: put it in the properties, and restart."
    return suggestion(name, DYNAMIC)


class BrokerReconfiguration:
    """Hands changed settings to the sections that use them, and logs those that have no effect."""

    def __init__(self, config: BrokerConfig, settings: DynamicConfigManager) -> None:
        self._config = config
        self._settings = settings
        self._seen: dict[str, str] = {}

    def apply(self) -> None:
        live = self._settings.of_all_brokers | self._settings.of_this_broker
        config, seen, self._seen = self._config, self._seen, live
        for name in sorted(live.keys() | seen.keys()):
            if live.get(name) == seen.get(name):
                continue
            if name in _OF_STORAGE or name in _OF_CONNECTIONS:
                section = config.storage if name in _OF_STORAGE else config.limits
                try:
                    section.reconfigure(name, self._settings.broker(name))
                except ConfigError as error:
                    log.error("Ignoring a setting of this broker in the metadata store: %s", error)
            elif name in live and name not in DYNAMIC and not store_setting(config, name):
                log.warning("The broker setting %r is stored, but has no effect in klamm", name)
