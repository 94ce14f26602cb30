"""Reads and writes the JSON of schemas.

The output is that of Jackson, which Confluent's registry prints with. So a schema that it stored
equals the same schema when a client sends it to us.
"""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

from serdes.formats.schema import MAX_DEPTH, InvalidSchemaError, SchemaTooLargeError, shorten

# An unclosed string or comment runs to the end, so that no part of the text is scanned twice.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.?)*+"?)|//[^\r\n]*|/\*.*?(\*/|\Z)', re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u(00[01][a-f])|.)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_DIGITS = 1000  # of a number, and the largest exponent: exact arithmetic on more is slow
_quote = json.JSONEncoder(ensure_ascii=False).encode


def read_json(text: str, fraction: Callable[[str], float | Decimal]) -> Any:
    """The value of `text`. Numbers with a fraction or an exponent are made by `fraction`."""
    try:
        value = json.loads(text, parse_float=fraction, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep() from None
    except (ValueError, ArithmeticError) as error:
        raise InvalidSchemaError(f"The schema is not JSON: {shorten(error)}") from None
    _check_limits(value)
    return value


def without_comments(text: str) -> str:
    """`text` without the comments of Java and C, which Avro's parser allows."""
    if "//" not in text and "/*" not in text:
        return text
    return _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[1] or found[2] == "" else " ", text
    )


def too_deep() -> SchemaTooLargeError:
    return SchemaTooLargeError(f"The schema is nested more than {MAX_DEPTH} levels deep")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _check_limits(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below += item.values()
            elif isinstance(item, list):
                below += item
            elif isinstance(item, Decimal | int) and _is_too_long(Decimal(item)):
                raise SchemaTooLargeError(f"A number has more than {_MAX_DIGITS} digits")
        if not below:
            return
        level = below
    raise too_deep()


def _is_too_long(number: Decimal) -> bool:
    return abs(number.adjusted()) >= _MAX_DIGITS or len(number.as_tuple().digits) > _MAX_DIGITS


def write_json(value: Any) -> str:
    """`value` on one line, without spaces."""
    parts: list[str] = []
    _write(value, parts)
    text = "".join(parts)
    if _SURROGATE.search(text):
        raise InvalidSchemaError("The schema holds half of a surrogate pair, which is not Unicode")
    if "\\u00" in text:
        return _ESCAPE.sub(lambda found: f"\\u{found[1].upper()}" if found[1] else found[0], text)
    return text


def _write(value: Any, parts: list[str]) -> None:
    if isinstance(value, dict):
        parts.append("{")
        for index, (key, item) in enumerate(value.items()):
            parts.append(f",{_quote(key)}:" if index else f"{_quote(key)}:")
            _write(item, parts)
        parts.append("}")
    elif isinstance(value, list):
        parts.append("[")
        for index, item in enumerate(value):
            if index:
                parts.append(",")
            _write(item, parts)
        parts.append("]")
    elif isinstance(value, float):
        parts.append(_java_double(value))
    else:
        parts.append(str(value) if isinstance(value, Decimal) else _quote(value))


def _java_double(value: float) -> str:
    number = Decimal(repr(value))
    if not number.is_finite():
        return f'"{number}"'
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    first, *rest = map(str, number.as_tuple().digits)
    sign = "-" if value < 0 else ""
    return f"{sign}{first}.{''.join(rest).rstrip('0') or 0}E{number.adjusted()}"


def with_sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_sorted_keys(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [with_sorted_keys(item) for item in value]
    return value
