"""Typed settings under Kafka's property names.

A subclass of `Settings` declares each one once, with its name, default and meaning:

    class LogConfig(Settings):
        segment_bytes = integer("segment.bytes", 1 << 30, "When a segment rolls.", least=14)

An instance is built from text values, and holds the parsed ones as plain attributes.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from common.properties import ConfigError

T = TypeVar("T")

MAX_INT = (1 << 31) - 1
MAX_LONG = (1 << 63) - 1


class ConfigType(IntEnum):
    """A setting's type, as DescribeConfigs numbers it."""

    BOOLEAN = 1
    STRING = 2
    INT = 3
    SHORT = 4
    LONG = 5
    DOUBLE = 6
    LIST = 7
    CLASS = 8
    PASSWORD = 9


@dataclass(eq=False, repr=False)
class Setting(Generic[T]):
    """One setting. `convert` raises ValueError with what it expected instead."""

    name: str
    kind: ConfigType
    default: T
    doc: str
    convert: Callable[[str], T]

    def parse(self, text: str) -> T:
        try:
            return self.convert(text.strip())
        except ValueError as expected:
            raise ConfigError(f"Invalid value {text!r} for {self.name}: {expected}") from None

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Self | T:
        return self if instance is None else self.default


class Settings:
    """Parsed values. Names that the class does not declare are the caller's to judge."""

    declared: ClassVar[dict[str, Setting[Any]]]
    _attributes: ClassVar[dict[str, str]]

    def __init_subclass__(cls) -> None:
        own = {name: item for name, item in vars(cls).items() if isinstance(item, Setting)}
        cls.declared = {setting.name: setting for setting in own.values()}
        cls._attributes = {setting.name: attribute for attribute, setting in own.items()}

    def __init__(self, given: Mapping[str, str]) -> None:
        """Raises ConfigError for a bad value."""
        self.given = dict(given)
        for name, setting in self.declared.items():
            value = setting.parse(given[name]) if name in given else setting.default
            setattr(self, self._attributes[name], value)

    def text(self, name: str) -> str | None:
        """A declared setting's value, as Kafka would print it."""
        return as_text(getattr(self, self._attributes[name]))


def as_text(value: object) -> str | None:
    """A parsed value, as Kafka would print it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def suggestion(name: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for a name that nearly is a known one, or else ''."""
    import difflib

    matches = difflib.get_close_matches(name.lower()[:200], known, n=1, cutoff=0.85)
    return f" Did you mean {matches[0]}?" if matches else ""


def integer(
    name: str, default: int, doc: str, *, least: int = 0, most: int = MAX_INT
) -> Setting[int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not least <= int(text) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}")
        return int(text)

    kind = ConfigType.LONG if most > MAX_INT else ConfigType.INT
    return Setting(name, kind, default, doc, convert)


def long(name: str, default: int, doc: str, *, least: int = 0) -> Setting[int]:
    return integer(name, default, doc, least=least, most=MAX_LONG)


def fraction(name: str, default: float, doc: str) -> Setting[float]:
    def convert(text: str) -> float:
        if (
            not re.fullmatch(r"(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", text, re.ASCII)
            or float(text) > 1
        ):
            raise ValueError("expected a number from 0 to 1")
        return float(text)

    return Setting(name, ConfigType.DOUBLE, default, doc, convert)


def boolean(name: str, default: bool, doc: str) -> Setting[bool]:
    return Setting(
        name,
        ConfigType.BOOLEAN,
        default,
        doc,
        lambda text: one_of(text, ("true", "false")) == "true",
    )


def string(name: str, default: str | None, doc: str) -> Setting[str | None]:
    return Setting(name, ConfigType.STRING, default, doc, lambda text: text or None)


def choice(name: str, default: str, doc: str, options: Sequence[str]) -> Setting[str]:
    return Setting(name, ConfigType.STRING, default, doc, lambda text: one_of(text, options))


def items(
    name: str, default: tuple[T, ...], doc: str, convert: Callable[[str], T]
) -> Setting[tuple[T, ...]]:
    """A list with commas between its items."""
    return Setting(
        name, ConfigType.LIST, default, doc, lambda text: tuple(map(convert, split(text)))
    )


def split(text: str) -> list[str]:
    """The items of a comma-separated list."""
    return [item for piece in text.split(",") if (item := piece.strip())]


def one_of(text: str, options: Sequence[str]) -> str:
    """The option that `text` spells, in whatever letter case."""
    for option in options:
        if option.lower() == text.lower():
            return option
    raise ValueError(f"expected one of {', '.join(options)}")
