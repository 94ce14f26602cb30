"""Paths into JSON values, and what it means that a field has a wanted value.

A path is names with dots between them, as in `customer.address.city`. `items[0]` is an array's
first item, and `["a.b"]` is a name that has unusual characters. A name that meets an array is tried
on each item, so `items.sku` finds any item's `sku`.

The wanted value is typed text. It equals a string that is the same text, letter case included. If
it is JSON, it also equals the value that it spells, and numbers are compared exactly. So `42` finds
42, 42.0 and "42", while `"42"` finds only the string. `null` does not find a field that is missing.
An array has the wanted value if any of its items has.
"""

import json
import re
from decimal import Decimal
from typing import Any, TypeAlias

JsonPath: TypeAlias = tuple[str | int, ...]

NOT_JSON = object()

_STEP = re.compile(
    r"""\[(?P<index>[0-9]{1,9})\]
      | \.?\[(?P<quoted>"(?:[^"\\]|\\.)*")\]
      | \.(?P<name>[^.\[\]=]+)""",
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, strict=False)
_HOW = 'Give a JSON field as PATH=VALUE, as in customer.id=42, items[0].sku=A7 or ["a.b"]=true.'


def split_condition(text: str) -> tuple[JsonPath, str]:
    """Split PATH=VALUE. As in JSONPath or jq, it may begin with `$.` or a dot, and have `==`."""
    text = re.sub(r"^\$(?=[.\[])", "", text.strip())
    text = text if text.startswith((".", "[")) else f".{text}"
    path: list[str | int] = []
    position = 0
    while step := _STEP.match(text, position):
        if step["index"]:
            path.append(int(step["index"]))
        elif (name := step["name"].strip() if step["name"] else load(step["quoted"])) is NOT_JSON:
            raise ValueError(_HOW)
        else:
            path.append(name)
        position = step.end()
    rest = text[position:].lstrip()
    if not path or not rest.startswith("="):
        raise ValueError(_HOW)
    return tuple(path), rest[1:].removeprefix("=").strip()


def load(text: str) -> Any:
    """Return the value of a JSON text, with each number as a Decimal, or else NOT_JSON."""
    try:
        return _DECODER.decode(text.removeprefix("\ufeff"))
    except (ValueError, ArithmeticError, RecursionError):
        return NOT_JSON


class WantedValue:
    def __init__(self, text: str) -> None:
        self.text = text
        self.spelled = load(text)

    def is_at(self, path: JsonPath, document: Any) -> bool:
        """Whether the document has this value at the path."""
        waiting = [(document, 0)]
        while waiting:
            value, depth = waiting.pop()
            step = path[depth] if depth < len(path) else None
            if step is None and self.equals(value):
                return True
            if type(value) is dict and step in value:
                waiting.append((value[step], depth + 1))
            elif type(value) is list and isinstance(step, int):
                waiting += [(item, depth + 1) for item in value[step : step + 1]]
            elif type(value) is list:
                waiting += [(item, depth) for item in value]
        return False

    def equals(self, value: Any) -> bool:
        return value == self.text or (value is not NOT_JSON and _same(value, self.spelled))


def _same(one: Any, other: Any) -> bool:
    """Compare as JSON does. Python's own comparison takes true for 1."""
    waiting = [(one, other)]
    while waiting:
        one, other = waiting.pop()
        if type(one) is not type(other):
            return False
        if type(one) is dict and one.keys() == other.keys():
            waiting += [(value, other[name]) for name, value in one.items()]
        elif type(one) is list and len(one) == len(other):
            waiting += zip(one, other, strict=True)
        elif type(one) in (dict, list) or one != other:
            return False
    return True
