"""Checks of the arguments that a test gives. Each returns what a command's JSON will carry."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

_YEAR_S = 365.25 * 86_400
_LONGEST_JUMP_YEARS = 10  # four days in milliseconds are more


def settings(given: Mapping[str, object] | None) -> dict[str, str]:
    """Return settings with their values as a properties file would have them."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"Settings go in a dict, like {{'num.partitions': 3}}, not {given!r}.")
    return {name("A setting's name", k): _text(k, v) for k, v in (given or {}).items()}


def _text(setting: str, value: object) -> str:
    if value is None:
        raise TypeError(f"{setting} is None: give it a value, or leave it out.")
    if isinstance(value, list | tuple):
        return ",".join(_text(setting, item) for item in value)
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():  # like `total_seconds() * 1000`
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def name(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {value!r}.")
    value.encode()  # a lone surrogate cannot go on the wire
    return value


def topic(value: object) -> str:
    """Refuse a name that no topic can have, which a read or a fault would wait for in vain."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text := name("topic", value)):
        raise ValueError(f"A topic's name has 1 to 249 letters, digits or ._-, unlike {value!r}.")
    return text


def integer(what: str, value: object, least: int, bits: int) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {value!r}.")
    if not least <= value < 1 << bits:
        raise ValueError(f"{what} must be from {least} to {(1 << bits) - 1}, not {value}.")
    return int(value)


def optional_integer(what: str, value: object, least: int, bits: int) -> int | None:
    return None if value is None else integer(what, value, least, bits)


def seconds(what: str, value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"{what} must be a number of seconds, not {value!r}.")
    if not 0 <= value < math.inf:
        raise ValueError(f"{what} must be 0 or more, and finite, not {value}.")
    return value


def optional_name(what: str, value: object) -> str | None:
    return None if value is None else name(what, value)


def names(what: str, values: object) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{what} takes a list of names, not {values!r}.")
    return [name(f"Each of {what}", value) for value in values]


def jump_ms(value: object) -> int:
    """Return a jump of the clock, which is given in seconds or as a timedelta."""
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"The clock advances by a number of seconds or a timedelta, not {value!r}.")
    if value < 0:
        raise ValueError(f"The clock cannot go back by {-value} s. Only reset() puts it back.")
    if seconds("seconds", value) > _LONGEST_JUMP_YEARS * _YEAR_S:
        raise ValueError(
            f"advance_clock takes seconds, and {value} are over {_LONGEST_JUMP_YEARS} years. "
            "Are these milliseconds?"
        )
    return math.ceil(value * 1000)


def encoded(data: object) -> str | None:
    """Return a record's key, value or header in hexadecimal."""
    if isinstance(data, Mapping | list):
        data = _as_json(data if isinstance(data, list) else dict(data))
    if isinstance(data, str):
        return data.encode().hex()
    if isinstance(data, bytes | bytearray | memoryview):
        return data.hex()
    if data is not None:
        hint = " Unpack it with *." if isinstance(data, Iterable) else ""
        kind = type(data).__name__
        raise TypeError(f"A record holds bytes, str, a dict, a list or None, not {kind}.{hint}")
    return None


def headers(given: object) -> list[tuple[str | None, str | None]]:
    """Return a record's headers in hexadecimal."""
    items = given.items() if isinstance(given, Mapping) else given or ()
    pairs: list[Any] = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError(f"headers takes a dict, or a list of (name, value), not {given!r}.")
    return [(encoded(name("A header's name", key)), encoded(data)) for key, data in pairs]


def _as_json(data: object) -> str:
    try:
        return json.dumps(data, allow_nan=False)
    except (TypeError, ValueError) as error:
        hint = " For one record of each item, unpack it with *." if isinstance(data, list) else ""
        raise type(error)(f"A dict or a list is written as JSON: {error}.{hint}") from None
