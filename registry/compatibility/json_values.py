"""JSON Schema's rules for the keywords that hold no schemas: types, enums, bounds and patterns."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from registry.compatibility.search import Mismatch
from serdes.formats.json_schema.keywords import TYPES
from serdes.formats.schema import shorten

Keywords = Mapping[str, Any]

_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}


def types_of(keywords: Keywords) -> frozenset[str]:
    """The types of the values that a plain node may accept. `number` is one with a fraction."""
    declared = keywords.get("type")
    types = frozenset([declared]) if declared else TYPES
    if declared == "number":
        types |= {"integer"}
    return types & {kind for kind, _ in keywords["enum"]} if "enum" in keywords else types


def compare_values(reader: Keywords, writer: Keywords, types: frozenset[str]) -> Iterator[Mismatch]:
    """`types` are the writer's. A keyword for any other type restricts nothing that it writes."""
    if "enum" in reader:
        yield from _compare_enums(reader["enum"], writer.get("enum"), types)
    if types & {"integer", "number"}:
        yield from _compare_numbers(reader, writer)
    for what, kind in _COUNTED.items():
        if kind in types:
            yield from compare_counts(what, reader, writer)
    for key, kind in (("pattern", "string"), ("uniqueItems", "array")):
        if kind in types and reader.get(key) and reader[key] != writer.get(key):
            yield narrowed(key, reader[key], writer.get(key))
    if "unresolved" in reader and reader["unresolved"] != writer.get("unresolved"):
        yield narrowed("$ref", reader["unresolved"], writer.get("unresolved"))


def compare_counts(
    what: str, reader: Keywords, writer: Keywords, least: int = 0
) -> Iterator[Mismatch]:
    low, high = f"min{what}", f"max{what}"
    if reader.get(low, least) > writer.get(low, least):
        yield narrowed(low, reader.get(low, least), writer.get(low))
    if high in reader and (high not in writer or reader[high] < writer[high]):
        yield narrowed(high, reader[high], writer.get(high))


def narrowed(keyword: str, read: object, written: object) -> Mismatch:
    name = re.sub("(?=[A-Z])", "_", keyword.lstrip("$")).upper()
    text = f"the reader has {keyword} {shorten(read)}"
    if written is None:
        return Mismatch(f"{name}_ADDED", f"{text}, and the writer has none")
    return Mismatch(f"{name}_CHANGED", f"{text}, and the writer has {shorten(written)}")


def _compare_enums(
    read: frozenset[tuple[str, str]],
    written: frozenset[tuple[str, str]] | None,
    types: frozenset[str],
) -> Iterator[Mismatch]:
    if types == {"null"}:
        written = frozenset([("null", "null")])
    if written is None:
        yield Mismatch("ENUM_ADDED", "the reader lists its values, and the writer does not")
    elif missing := sorted(text for kind, text in written - read if kind in types):
        yield Mismatch("ENUM_ARRAY_NARROWED", f"the reader lacks {shorten(', '.join(missing))}")


def _compare_numbers(reader: Keywords, writer: Keywords) -> Iterator[Mismatch]:
    for key, sign in (("minimum", 1), ("maximum", -1)):
        if read := reader.get(key):
            written = writer.get(key)
            if not written or (sign * read[0], read[1]) > (sign * written[0], written[1]):
                yield narrowed(key, _bound(*read), written and _bound(*written))
    if step := reader.get("multipleOf"):
        written = writer.get("multipleOf")
        if not written or Fraction(written) % Fraction(step):
            yield narrowed("multipleOf", step, written)


def _bound(value: Fraction, is_exclusive: bool) -> str:
    return f"{Decimal(value.numerator) / value.denominator}{' (exclusive)' * is_exclusive}"
