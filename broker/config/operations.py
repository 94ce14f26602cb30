"""The properties of the operators' HTTP port, and of the broker's own log.

They are declared outside `broker.http`, so that a broker without the port need not import that.
"""

import re

from common.settings import ConfigType, Setting, Settings, boolean, choice, integer, items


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
        "http.allowed.hosts", (), "More names by which that port may be called.", _host
    )
    records_enable = boolean(
        "http.records.enable",
        True,
        "Whether the console shows the records of an open broker. Beyond loopback it must be set.",
    )
    max_series = integer(
        "http.metrics.max.series", 10_000, "The most series of a metric by partition or group."
    )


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
