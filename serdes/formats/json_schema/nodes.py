"""A JSON Schema as a graph of nodes, in which the drafts' different spellings are the same.

A node either combines other nodes or is plain, never both. A plain node has at most one type, and
only such keywords as restrict a value, spelled as in draft 2020-12. Its `enum` is a set, which
stands for `const` too, and each of `minimum` and `maximum` is a number with "is exclusive".
"""

from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from serdes.formats.json_schema.keywords import REFERENCES, is_number

_UNEVALUATED = {"unevaluatedProperties": "additionalProperties", "unevaluatedItems": "items"}
_IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "dependentSchemas", "contains", *REFERENCES)


@dataclass(eq=False, slots=True, repr=False)
class JsonNode:
    kind: str = "plain"  # or allOf, anyOf, oneOf, never, or reference with its target as branch
    keywords: dict[str, Any] = field(default_factory=dict)
    branches: list["JsonNode"] = field(default_factory=list)
    has_default: bool = False

    def target(self) -> "JsonNode":
        return self.branches[0] if self.kind == "reference" else self

    def accepts_all(self) -> bool:
        node = self.target()
        return node.kind == "plain" and not node.keywords


def make_node(keywords: dict[str, Any]) -> JsonNode:
    """The node for a schema's keywords, in whose values the schemas are nodes already."""
    _respell_items(keywords)
    _respell_bounds(keywords)
    if "enum" in keywords:
        keywords["enum"] = frozenset(map(_comparable, keywords["enum"]))
    if "const" in keywords:
        only = frozenset([_comparable(keywords.pop("const"))])
        keywords["enum"] = only & keywords.get("enum", only)
    unevaluated = {key: keywords.pop(key) for key in _UNEVALUATED if key in keywords}
    if not any(key in keywords for key in _IN_PLACE):
        keywords = {_UNEVALUATED[key]: node for key, node in unevaluated.items()} | keywords
        unevaluated = {}
    parts = [keywords.pop(key) for key in REFERENCES if key in keywords]
    parts += keywords.pop("allOf", [])
    parts += [JsonNode(key, {}, keywords.pop(key)) for key in ("anyOf", "oneOf") if key in keywords]
    if keywords or not parts:
        parts.insert(0, _by_type(keywords))
    if unevaluated:
        siblings = JsonNode("allOf", {}, list(parts))
        parts.append(JsonNode("plain", unevaluated | {"evaluatedBy": siblings}))
    return JsonNode("allOf", {}, parts) if len(parts) > 1 else parts[0]


def _by_type(keywords: dict[str, Any]) -> JsonNode:
    if not isinstance(types := keywords.get("type"), list):
        return JsonNode("plain", keywords)
    names = [name for name in dict.fromkeys(types) if name != "integer" or "number" not in types]
    branches = [JsonNode("plain", keywords | {"type": name}) for name in names]
    return JsonNode("anyOf", {}, branches) if len(branches) > 1 else branches[0]


def _respell_items(keywords: dict[str, Any]) -> None:
    rest = keywords.pop("additionalItems", None)
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
        if rest is not None:
            keywords["items"] = rest


def _respell_bounds(keywords: dict[str, Any]) -> None:
    for key, sign in (("minimum", 1), ("maximum", -1)):
        exclusive = keywords.pop(f"exclusive{key.title()}", None)
        bounds = [(Fraction(keywords[key]), exclusive is True)] if key in keywords else []
        if is_number(exclusive):
            bounds.append((Fraction(exclusive), True))
        if bounds:
            value, is_exclusive = max((sign * value, flag) for value, flag in bounds)
            keywords[key] = (sign * value, is_exclusive)


def _comparable(value: Any) -> tuple[str, str]:
    """A value's type, and a text that is the same for equal values, such as 1 and 1.0."""
    if isinstance(value, dict):
        members = (f"{key!r}: {_comparable(value[key])[1]}" for key in sorted(value))
        return "object", f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return "array", f"[{', '.join(_comparable(item)[1] for item in value)}]"
    if is_number(value):
        if value == int(value):
            return "integer", str(int(value))
        return "number", f"{Decimal(value):f}".rstrip("0")
    if isinstance(value, str):
        return "string", repr(value)
    return ("null", "null") if value is None else ("boolean", str(value).lower())
