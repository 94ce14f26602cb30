"""Numbers, times and sizes as people type and read them."""

import re
from fractions import Fraction

from common.settings import MAX_LONG, ConfigType
from storage.config import LogConfig

# Commas must group thousands, so that "1,5" is not taken for 15.
_DIGITS = r"(?:[0-9]{1,19}|[1-9][0-9]{0,2}(?:[,_ \u00a0\u202f][0-9]{3}){1,6})"
_WHOLE = re.compile(rf"[+-]?{_DIGITS}")
_WITH_UNIT = re.compile(rf"({_DIGITS}(?:\.[0-9]{{1,9}})?)\s*([a-z]+)")

_SPANS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1000}
_TIMES = (
    {"ms": 1, "s": 1000, "sec": 1000, "min": 60_000, "h": 3_600_000, "d": 86_400_000}
    | {"week": 7 * _SPANS["day"], "weeks": 7 * _SPANS["day"]}
    | {name + ending: ms for name, ms in _SPANS.items() for ending in ("", "s")}
)
_MULTIPLES = {"TiB": 1 << 40, "TB": 10**12, "GiB": 1 << 30, "GB": 10**9}
_MULTIPLES |= {"MiB": 1 << 20, "MB": 10**6, "KiB": 1 << 10, "kB": 1000}
_SIZES = {"b": 1, "byte": 1, "bytes": 1} | {unit.lower(): n for unit, n in _MULTIPLES.items()}
_UNLIMITED_IF_NEGATIVE = ("retention.ms", "retention.bytes")


def whole_number(text: str) -> int | None:
    """Return the number, which may have its thousands set apart, or None for any other text."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    return int(_plain(text)) if _WHOLE.fullmatch(text) else None


def _plain(number: str) -> str:
    return re.sub(r"[,_\s]", "", number)


def example(name: str) -> str | None:
    """Say how a value of this setting may be written, if it has a unit."""
    if name.endswith(".ms"):
        return "a whole number of milliseconds, or a time like 90 min, 12 hours or 7 days"
    if name.endswith(".bytes"):
        return "a whole number of bytes, or a size like 500 MB or 1 GiB"
    return None


def setting_value(name: str, typed: str) -> str:
    """Turn what was typed for a topic's setting into Kafka's spelling. Raises ValueError.

    Whether the value is within the setting's bounds is left to the broker.
    """
    text, setting = typed.strip(), LogConfig.declared.get(name)
    if not text and not name.endswith(".throttled.replicas"):
        raise ValueError(f"Give {name} a value.")
    if not setting or setting.kind not in (ConfigType.INT, ConfigType.LONG):
        return text
    if (number := whole_number(text)) is not None:
        return str(number)
    if text.lower() == "unlimited" and name in _UNLIMITED_IF_NEGATIVE:
        return "-1"
    if text.lower() == "unlimited" and setting.default == MAX_LONG:
        return str(MAX_LONG)
    units = {"ms": _TIMES, "bytes": _SIZES}.get(name.rpartition(".")[2], {})
    if (match := _WITH_UNIT.fullmatch(text.lower())) and match[2] in units:
        amount = Fraction(_plain(match[1])) * units[match[2]]
        if amount.denominator == 1:
            return str(amount)
    raise ValueError(f"{name} takes {example(name) or 'a whole number'}, and not {text!r:.60}.")


def readable(name: str, value: str | None) -> str | None:
    """Return a setting's value in the largest unit that suits it, or None if it has no unit."""
    if (number := whole_number(value or "")) is None:
        return None
    if number == MAX_LONG or (number < 0 and name in _UNLIMITED_IF_NEGATIVE):
        return "unlimited"
    if number >= 0 and name.endswith(".ms"):
        return _in_units(number, _SPANS, "ms", plural="s")
    if number >= 0 and name.endswith(".bytes"):
        return _in_units(number, _MULTIPLES, "byte" if number == 1 else "bytes", plural="")
    return None


def _in_units(number: int, units: dict[str, int], smallest: str, plural: str) -> str:
    fitting = [unit for unit, size in units.items() if number >= size]
    if not fitting:
        return f"{number} {smallest}"
    exact = (u for u in fitting if not number % units[u] and number < 1000 * units[u])
    unit = next(exact, fitting[0])
    amount = f"{number / units[unit]:,.1f}".removesuffix(".0")
    about = "" if Fraction(_plain(amount)) * units[unit] == number else "about "
    return f"{about}{amount} {unit}{'' if amount == '1' else plural}"
