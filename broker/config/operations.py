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


def _network(text: str) -> str:
    from ipaddress import ip_network

    try:
        return str(ip_network(text.strip("[]"), strict=False))
    except ValueError:
        raise ValueError("expected IP addresses, or networks such as 10.0.0.0/8") from None


def _base_path(text: str) -> str:
    path = f"/{text.strip('/')}".removesuffix("/")
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*", path):
        raise ValueError("expected a path such as /kafka")
    return path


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
        "Where that port listens. Beyond loopback it needs a login.",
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
        "Whether the console shows records. Beyond loopback without a login, it must be set.",
    )
    write_enable = boolean(
        "http.write.enable",
        False,
        "Whether the console may change topics, write records and reset offsets.",
    )
    max_series = integer(
        "http.metrics.max.series", 10_000, "The most series of a metric by partition or group."
    )
    authentication = choice(
        "http.authentication.method", "", "NONE turns that port's login off.", ("NONE", "")
    )
    user = Setting(
        "http.username", lambda text: text or "admin", "admin", "A user of that port alone."
    )
    password = secret("http.password", "That user's password, for a broker without SASL.")
    session_timeout_ms = integer(
        "http.session.timeout.ms", 43_200_000, "How long a login to the console lasts.", least=1
    )
    cleartext_login = boolean(
        "http.cleartext.login.enable", False, "Whether other machines may log in without HTTPS."
    )
    keystore = string(
        "http.ssl.keystore.location",
        None,
        "A PEM, JKS or PKCS12 file with a key and its chain, for HTTPS.",
    )
    keystore_password = secret("http.ssl.keystore.password", "Opens JKS or PKCS12.")
    key_password = secret("http.ssl.key.password", "Opens that key, if it is encrypted.")
    trusted_proxies = items(
        "http.trusted.proxies",
        (),
        "The addresses or networks whose X-Forwarded-For and -Proto are believed.",
        _network,
    )
    base_path = Setting(
        "http.base.path", _base_path, "", "Where the console is also served, as in `/kafka`."
    )

    @property
    def login_is_off(self) -> bool:
        return self.authentication == "NONE"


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
