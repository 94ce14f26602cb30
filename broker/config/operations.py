"""The properties of the operators' HTTP port, of the schema registry's, and of the broker's log.

They are declared here, so that a broker without those ports need not import what serves them.
"""

import re

from common.settings import (
    ConfigType,
    Setting,
    Settings,
    boolean,
    choice,
    integer,
    items,
    secret,
    string,
)


def _port(text: str) -> int | None:
    if text and not (re.fullmatch("[0-9]{1,5}", text) and int(text) < 1 << 16):
        raise ValueError("expected a port from 0 to 65535")
    return int(text) if text else None


def _host(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]+|\[?[0-9A-Fa-f.]*(:[0-9A-Fa-f.]*){2,}\]?", text):
        raise ValueError("expected a host's name or address, without a scheme or a port")
    return text.strip("[]").lower().removesuffix(".")


class HttpConfig(Settings):
    port = Setting[int | None](
        "http.port",
        _port,
        None,
        "Serves health, metrics and the console; 0 is any port.",
        kind=ConfigType.INT,
    )
    host = Setting(
        "http.host",
        lambda text: _host(text or "127.0.0.1"),
        "127.0.0.1",
        "Where that port listens. It has no login.",
    )
    allowed_hosts = items(
        "http.allowed.hosts",
        (),
        "More names by which that port and the registry may be called.",
        _host,
    )
    records_enable = boolean(
        "http.records.enable",
        True,
        "Whether the console shows the records of an open broker. Beyond loopback it must be set.",
    )
    write_enable = boolean(
        "http.write.enable",
        False,
        "Whether the console may change topics, write records and reset offsets.",
    )
    max_series = integer(
        "http.metrics.max.series", 10_000, "The most series of a metric by partition or group."
    )


class RegistryPortConfig(Settings):
    port = Setting[int | None](
        "schema.registry.port",
        _port,
        None,
        "Serves a schema registry; 0 is any port.",
        kind=ConfigType.INT,
    )
    host = Setting(
        "schema.registry.host",
        lambda text: _host(text or "127.0.0.1"),
        "127.0.0.1",
        "Where that port listens. Beyond loopback it needs a login.",
    )
    topic = Setting(
        "schema.registry.topic",
        lambda text: text or "_schemas",
        "_schemas",
        "Where that registry keeps the schemas, and where validation finds them.",
    )
    user = string("schema.registry.username", "admin", "Its one user, on a broker without SASL.")
    password = secret("schema.registry.password", "That user's password.")
    authentication = choice(
        "schema.registry.authentication.method",
        "",
        "NONE turns its login off.",
        ("NONE", "BASIC", ""),
    )
    keystore = string(
        "schema.registry.ssl.keystore.location",
        None,
        "A PEM, JKS or PKCS12 file with a key and its chain, for HTTPS.",
    )
    keystore_password = secret("schema.registry.ssl.keystore.password", "Opens JKS or PKCS12.")
    key_password = secret("schema.registry.ssl.key.password", "Opens that key, if it is encrypted.")


class LoggingConfig(Settings):
    level = choice(
        "logging.level",
        "info",
        "The least that the broker logs: debug, info, warning or error.",
        ("debug", "info", "warning", "warn", "error"),
    )
    format = choice(
        "logging.format", "text", "text, or json for one object a line.", ("text", "json")
    )
