"""The keywords of JSON Schema: what each one's value must be, and which drafts have it."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

UNDECLARED = 0  # the draft of a schema without `$schema`: draft 7, with the later keywords too
TYPES = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))

ONE_SCHEMA = frozenset(
    {"additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"}
    | {"items", "additionalItems", "unevaluatedItems", "contains"}
)
SCHEMA_LISTS = frozenset(("allOf", "anyOf", "oneOf", "prefixItems"))
SCHEMA_MAPS = frozenset(
    ("properties", "patternProperties", "dependentSchemas", "definitions", "$defs")
)
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_UNTIL = {"dependencies": 7, "additionalItems": 2019, "$recursiveRef": 2019}
_META_SCHEMA = re.compile(r"https?://json-schema\.org/draft(?:-0([467])|/(2019|2020)-\d\d)/")


def draft_of(uri: Any) -> int | None:
    """4, 6, 7, 2019 or 2020, if `uri` names that draft's meta-schema."""
    found = _META_SCHEMA.match(uri) if isinstance(uri, str) else None
    return int(found[1] or found[2]) if found else None


def is_in_draft(keyword: str, draft: int) -> bool:
    return draft == UNDECLARED or _SINCE.get(keyword, 0) <= draft <= _UNTIL.get(keyword, draft)


def is_number(value: Any) -> bool:
    return type(value) in (int, Decimal)


def is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_count(value: Any) -> bool:
    return is_number(value) and value >= 0 and value == int(value)


def _is_types(value: Any) -> bool:
    names = [value] if isinstance(value, str) else value
    return is_names(names) and bool(names) and TYPES.issuperset(names)


def _is_a(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


_COUNTS = [
    f"{end}{what}"
    for end in ("min", "max")
    for what in ("Length", "Items", "Properties", "Contains")
]
_TEXTS = ("pattern", "format", "title", "description", "$id", "$anchor", "$schema", *REFERENCES)

# For each keyword, a test of its value and the words for what passes it.
SHAPES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "type": (_is_types, f"one of {', '.join(sorted(TYPES))}, or an array of those"),
    "enum": (_is_a(list), "an array"),
    "required": (is_names, "an array of names"),
    "uniqueItems": (_is_a(bool), "true or false"),
    "multipleOf": (lambda value: is_number(value) and value > 0, "a number above 0"),
    "dependentRequired": (
        lambda value: isinstance(value, dict) and all(map(is_names, value.values())),
        "an object that holds arrays of names",
    ),
    **dict.fromkeys(("minimum", "maximum"), (is_number, "a number")),
    **dict.fromkeys(
        ("exclusiveMinimum", "exclusiveMaximum"),
        (lambda value: is_number(value) or isinstance(value, bool), "a number"),
    ),
    **dict.fromkeys(_COUNTS, (_is_count, "a whole number, 0 or more")),
    **dict.fromkeys(_TEXTS, (_is_a(str), "a string")),
    **dict.fromkeys(SCHEMA_LISTS, (_is_a(list), "an array of schemas")),
    **dict.fromkeys((*SCHEMA_MAPS, "dependencies"), (_is_a(dict), "an object")),
}
